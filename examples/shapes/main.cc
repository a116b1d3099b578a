// Draws four shapes and has a small convolutional network name them.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "examples/shapes/model.h"

namespace {

constexpr int kSide = 16;
constexpr std::array kShapes = {"ring", "square", "plus", "cross"};

// Whether a pixel at (x, y) from the centre belongs to the shape.
bool IsInk(int shape, int x, int y) {
  constexpr int kRadius = 5;
  const int near = std::min(std::abs(x), std::abs(y));
  const int far = std::max(std::abs(x), std::abs(y));
  const std::array ink = {std::abs(std::hypot(x, y) - kRadius) < 0.6,
                          far == kRadius, near == 0 && far <= kRadius,
                          near == far && far <= kRadius};
  return ink[shape];
}

}  // namespace

int main() {
  int mistakes = 0;
  for (int shape = 0; shape < 4; ++shape) {
    std::array<float, kSide * kSide> image;
    for (int i = 0; i < kSide * kSide; ++i) {
      image[i] = IsInk(shape, i % kSide - 8, i / kSide - 7) ? 1 : 0;
    }

    // The function is named after the file, classify.onnx.
    std::array<float, 4> probabilities;
    const kiln::Status status = model::classify(image, probabilities);
    if (!status.ok()) {
      std::puts(status.message());
      return 1;
    }

    const auto best =
        std::max_element(probabilities.begin(), probabilities.end()) -
        probabilities.begin();
    std::printf("drew a %s; the model sees a %s (%.1f%%)\n", kShapes[shape],
                kShapes[best], 100 * probabilities[best]);
    if (best != shape) ++mistakes;
  }
  return mistakes;
}
