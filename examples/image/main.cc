// Sends colour bars through both of the camera's functions, and checks what
// comes out.
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "examples/image/camera.h"

namespace {

// As in camera.kiln. A call with other sizes returns an error.
constexpr size_t kHeight = 720;
constexpr size_t kWidth = 1280;
constexpr size_t kSide = 224;
constexpr std::array kAverage = {0.485F, 0.456F, 0.406F};
constexpr std::array kDeviation = {0.229F, 0.224F, 0.225F};

struct Bar {
  const char* name;
  uint8_t y, u, v;
  std::array<int, 3> rgb;
};

// At three quarters of full brightness, in BT.709.
constexpr std::array kBars = {
    Bar{"yellow", 168, 44, 136, {191, 191, 0}},
    Bar{"cyan", 145, 147, 44, {0, 191, 191}},
    Bar{"red", 51, 109, 212, {191, 0, 0}},
    Bar{"blue", 28, 212, 120, {0, 0, 191}},
};
// The bars lie one above another.
constexpr size_t kBarHeight = kHeight / kBars.size();

}  // namespace

int main() {
  std::vector<uint8_t> luma;
  std::vector<uint8_t> chroma;
  for (const Bar& bar : kBars) {
    luma.insert(luma.end(), kBarHeight * kWidth, bar.y);
    for (size_t i = 0; i < kBarHeight * kWidth / 4; ++i) {
      chroma.insert(chroma.end(), {bar.u, bar.v});
    }
  }

  std::vector<uint8_t> picture(kHeight * kWidth * 3);
  std::vector<float> input(3 * kSide * kSide);
  kiln::Status status = camera::preview(luma, chroma, 0.5F, picture);
  if (status.ok()) status = camera::prepare(luma, chroma, input);
  if (!status.ok()) {
    std::puts(status.message());
    return EXIT_FAILURE;
  }

  const auto shown = [&](size_t row, size_t channel) -> int {
    return picture[row * kWidth * 3 + channel];
  };
  bool right = true;
  for (size_t i = 0; i < kBars.size(); ++i) {
    const size_t middle = i * kBarHeight + kBarHeight / 2;
    std::printf("%-6s", kBars[i].name);
    for (size_t c = 0; c < 3; ++c) {
      const float fed = input[(c * kSide + middle * kSide / kHeight) * kSide];
      std::printf("  %c %3d, %5.2f", "RGB"[c], shown(middle, c), fed);
      const float level = 255 * (fed * kDeviation[c] + kAverage[c]);
      right &= std::abs(shown(middle, c) - kBars[i].rgb[c]) <= 2 &&
               std::abs(level - static_cast<float>(kBars[i].rgb[c])) <= 2;
    }
    std::puts("");
  }

  // Sharpening brightens cyan where it meets the darker red.
  const int inside = shown(3 * kBarHeight / 2, 1);
  const int edge = shown(2 * kBarHeight - 1, 1);
  std::printf("cyan's green is %d inside and %d at its edge\n", inside, edge);
  return right && edge > inside + 10 ? EXIT_SUCCESS : EXIT_FAILURE;
}
