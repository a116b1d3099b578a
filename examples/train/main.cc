// Trains a network to tell three interleaved spirals apart.

#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <numbers>
#include <random>
#include <vector>

#include "examples/train/network.h"

namespace {

// As in network.kiln. A call with other sizes returns an error.
constexpr size_t kBatch = 128;
constexpr size_t kHidden = 48;
constexpr int kClasses = 3;
constexpr size_t kWeights =
    (3 + kHidden + 1) * kHidden + (kHidden + 1) * kClasses;

constexpr int kSteps = 1000;
constexpr float kRate = 0.01F;

struct Batch {
  std::vector<float> points;
  std::vector<int32_t> labels;
};

Batch Spirals(std::mt19937& random) {
  std::uniform_real_distribution<float> along(0.1F, 1);
  std::normal_distribution<float> noise(0, 0.15F);
  Batch batch;
  for (size_t i = 0; i < kBatch; ++i) {
    const auto arm = static_cast<int32_t>(random() % kClasses);
    const float radius = along(random);
    const float turns = radius + static_cast<float>(arm) / kClasses;
    const float angle = 2 * std::numbers::pi_v<float> * turns + noise(random);
    batch.points.push_back(radius * std::cos(angle));
    batch.points.push_back(radius * std::sin(angle));
    batch.labels.push_back(arm);
  }
  return batch;
}

void Check(const kiln::Status& status) {
  if (status.ok()) return;
  std::puts(status.message());
  std::exit(EXIT_FAILURE);
}

}  // namespace

int main() {
  std::mt19937 random;
  std::normal_distribution<float> initial(0, 0.2F);
  std::vector<float> weights(kWeights);
  for (float& weight : weights) weight = initial(random);
  std::vector<float> m(kWeights);
  std::vector<float> v(kWeights);
  int32_t steps = 0;
  float loss = 0;

  std::chrono::duration<double, std::micro> spent{};
  while (steps < kSteps) {
    const Batch batch = Spirals(random);
    const auto start = std::chrono::steady_clock::now();
    Check(network::step(batch.points, batch.labels, kRate, weights, m, v, steps,
                        loss));
    spent += std::chrono::steady_clock::now() - start;
    if (steps == 1 || steps % 100 == 0) {
      std::printf("step %4d: loss %.4f\n", steps, loss);
    }
  }

  const Batch unseen = Spirals(random);
  std::vector<int64_t> classes(kBatch);
  Check(network::predict(unseen.points, weights, classes));
  size_t right = 0;
  for (size_t i = 0; i < kBatch; ++i)
    right += classes[i] == unseen.labels[i] ? 1 : 0;
  std::printf("%zu of %zu unseen points are right; a step took %.0f us\n",
              right, kBatch, spent.count() / kSteps);
  return loss < 0.05F && right >= kBatch - 2 ? EXIT_SUCCESS : EXIT_FAILURE;
}
