// Runs a dense layer, checks it against plain loops and prints its speed.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <random>
#include <vector>

#include "examples/dense/layers.h"

namespace {

using Floats = std::vector<float>;

constexpr size_t kRows = 256;
constexpr size_t kInputs = 768;
constexpr size_t kOutputs = 1024;

Floats Random(size_t size) {
  std::mt19937 generator(size);
  std::uniform_real_distribution<float> uniform(-1, 1);
  Floats values(size);
  for (float& value : values) value = uniform(generator);
  return values;
}

void PlainDense(const Floats& x, const Floats& w, const Floats& b, Floats& y) {
  for (size_t i = 0; i < kRows; ++i) {
    Floats row = b;
    for (size_t k = 0; k < kInputs; ++k) {
      for (size_t j = 0; j < kOutputs; ++j) {
        row[j] += x[i * kInputs + k] * w[k * kOutputs + j];
      }
    }
    for (size_t j = 0; j < kOutputs; ++j) {
      y[i * kOutputs + j] = std::max(row[j], 0.0F);
    }
  }
}

// Prints the best time of several calls.
template <class Function>
void Time(const char* name, int calls, Function function) {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int call = 0; call < calls; ++call) {
    const Clock::time_point start = Clock::now();
    function();
    best = std::min<decltype(best)>(best, Clock::now() - start);
  }
  std::printf("%-18s %8.2f ms %7.1f GFLOP/s\n", name, 1e3 * best.count(),
              2e-9 * kRows * kInputs * kOutputs / best.count());
}

}  // namespace

int main() {
  const Floats x = Random(kRows * kInputs);
  const Floats w = Random(kInputs * kOutputs);
  const Floats b = Random(kOutputs);
  Floats y(kRows * kOutputs);

  // The number of rows, M, follows from the size of x.
  kiln::Status status = layers::dense(x, w, b, y);
  if (!status.ok()) {
    std::puts(status.message());
    return 1;
  }

  std::printf("relu(x[%zu, %zu] w[%zu, %zu] + b)\n", kRows, kInputs, kInputs,
              kOutputs);
  Floats expected(y.size());
  Time("plain loops", 3, [&] { PlainDense(x, w, b, expected); });
  kiln::Options alone;
  alone.context = nullptr;
  Time("kiln, one thread", 30,
       [&] { status = layers::dense(x, w, b, y, alone); });
  Time("kiln, all threads", 30, [&] { status = layers::dense(x, w, b, y); });

  const bool right =
      status.ok() && std::equal(y.begin(), y.end(), expected.begin(),
                                [](float actual, float wanted) {
                                  return std::abs(actual - wanted) < 1e-3F;
                                });
  std::printf("check: %s\n", right ? "all results match the plain loops"
                                   : "the results differ");
  std::printf("CUDA: %s\n", layers::cuda::load().message());
  return right ? 0 : 1;
}
