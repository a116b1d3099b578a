// Tracks 64 bodies and steers by them, a thousand ticks to the second. It fails
// unless the filters follow the bodies more closely than their sensors do.

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "examples/control/controller.h"

namespace {

// As in controller.kiln. A state is six coordinates and then their rates, and a
// measurement is the coordinates.
constexpr size_t kTracks = 64;
constexpr size_t kStates = 12;
constexpr size_t kMeasured = 6;
constexpr size_t kHidden = 64;
constexpr size_t kActions = 4;

constexpr int kTicks = 300;
constexpr float kTickSeconds = 0.001F;
constexpr float kSensorNoise = 0.05F;

// `count` matrices, each with `value` along its diagonal.
std::vector<float> Diagonals(size_t count, size_t rows, size_t columns,
                             float value) {
  std::vector<float> matrices(count * rows * columns);
  for (size_t i = 0; i < count * rows; ++i) {
    matrices[i * columns + i % rows] = value;
  }
  return matrices;
}

void Check(const kiln::Status& status) {
  if (status.ok()) return;
  std::puts(status.message());
  std::exit(EXIT_FAILURE);
}

}  // namespace

int main() {
  std::mt19937 random;
  std::normal_distribution<float> normal;
  const auto noise = [&](size_t count, float scale) {
    std::vector<float> values(count);
    for (float& value : values) value = scale * normal(random);
    return values;
  };

  // Everything is allocated before the first tick.
  std::vector<float> f = Diagonals(1, kStates, kStates, 1);
  for (size_t i = 0; i < kMeasured; ++i) {
    f[i * kStates + kMeasured + i] = kTickSeconds;
  }
  const std::vector<float> q = Diagonals(1, kStates, kStates, 1e-8F);
  const std::vector<float> h = Diagonals(kTracks, kMeasured, kStates, 1);
  const std::vector<float> r =
      Diagonals(kTracks, kMeasured, kMeasured, kSensorNoise * kSensorNoise);
  const std::vector<float> w_in = noise(3 * kHidden * kTracks * kStates, 0.03F);
  const std::vector<float> w_memory = noise(3 * kHidden * kHidden, 0.1F);
  const std::vector<float> w_out = noise(kActions * kHidden, 0.1F);
  std::vector<float> bodies = noise(kTracks * kStates, 1);
  std::vector<float> x(kTracks * kStates);
  std::vector<float> p = Diagonals(kTracks, kStates, kStates, 1);
  std::vector<float> z(kTracks * kMeasured);
  std::vector<float> memory(kHidden);
  std::array<float, kActions> action = {};
  std::vector<std::byte> workspace(std::max<size_t>(
      {controller::predict_workspace_bytes, controller::update_workspace_bytes,
       controller::policy_workspace_bytes}));
  kiln::Options options;
  options.context = nullptr;
  options.workspace = workspace;

  std::array<double, kTicks> spent = {};
  for (double& microseconds : spent) {
    for (size_t i = 0; i < z.size(); ++i) {
      float* place = &bodies[i / kMeasured * kStates + i % kMeasured];
      place[0] += kTickSeconds * place[kMeasured];
      z[i] = place[0] + kSensorNoise * normal(random);
    }
    const auto start = std::chrono::steady_clock::now();
    Check(controller::predict(f, q, x, p, options));
    Check(controller::update(z, h, r, x, p, options));
    Check(
        controller::policy(x, w_in, w_memory, w_out, memory, action, options));
    microseconds = std::chrono::duration<double, std::micro>(
                       std::chrono::steady_clock::now() - start)
                       .count();
  }

  double squares = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    if (i % kStates < kMeasured) squares += std::pow(x[i] - bodies[i], 2);
  }
  const double error = std::sqrt(squares / (kTracks * kMeasured));
  std::sort(spent.begin(), spent.end());
  std::printf("error %.4f with sensors of %.2f; action %.3f %.3f %.3f %.3f\n",
              error, kSensorNoise, action[0], action[1], action[2], action[3]);
  std::printf("the median tick took %.1f us\n", spent[kTicks / 2]);
  // A line fitted to n points has an error of 2 / sqrt(n) of theirs at its end.
  return error < 1.2 * 2 * kSensorNoise / std::sqrt(kTicks) ? EXIT_SUCCESS
                                                            : EXIT_FAILURE;
}
