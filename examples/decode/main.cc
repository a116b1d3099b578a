// Decodes tokens for two sequences of different lengths, and fails unless each
// step matches full attention, touches only its part of the cache, and gives
// the same bits on any number of threads.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <random>
#include <span>
#include <vector>

#include "examples/decode/decoder.h"

namespace {

// As in decoder.kiln.
constexpr size_t kBatch = 2;
constexpr size_t kWidth = 512;
constexpr size_t kGroups = 2;
constexpr size_t kSharers = 4;
constexpr size_t kDepth = 64;
constexpr size_t kCapacity = 4096;
constexpr size_t kHeads = kGroups * kSharers;

using Positions = std::array<int32_t, kBatch>;

void Require(bool holds, const char* what) {
  if (holds) return;
  std::printf("failed: %s\n", what);
  std::exit(EXIT_FAILURE);
}

std::vector<float> Noise(size_t count, float scale) {
  static std::mt19937 random;
  std::normal_distribution<float> normal(0, scale);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

// Keys or values, on pages of their own so that a stray access can trap.
class Cache {
 public:
  // Rows before `positions` stand for a prompt, and the rest are NaN.
  explicit Cache(const Positions& positions) {
    void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Require(memory != MAP_FAILED, "mmap");
    all_ = {static_cast<kiln::f16*>(memory), kBytes / sizeof(kiln::f16)};
    std::ranges::fill(all_, kiln::f16(std::numeric_limits<float>::quiet_NaN()));
    for (size_t line = 0; line < kBatch * kGroups; ++line) {
      kiln::f16* next = Row(line, 0);
      for (const float value : Noise(positions[line / kGroups] * kDepth, 1)) {
        *next++ = kiln::f16(value);
      }
    }
  }
  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;
  ~Cache() { munmap(all_.data(), kBytes); }

  std::span<kiln::f16> all() const { return all_; }
  // A line is one head of one sequence.
  kiln::f16* Row(size_t line, size_t position) const {
    return &all_[(line * kCapacity + position) * kDepth];
  }

  // Only the page with each position can be written, and none after it read.
  void Protect(const Positions& positions) const {
    const size_t rows = getpagesize() / sizeof(kiln::f16) / kDepth;
    const auto allow = [&](size_t line, size_t first, size_t end, int access) {
      Require(
          mprotect(Row(line, first), (end - first) * kDepth * 2, access) == 0,
          "mprotect");
    };
    for (size_t line = 0; line < kBatch * kGroups; ++line) {
      const size_t page = positions[line / kGroups] / rows * rows;
      allow(line, 0, kCapacity, PROT_NONE);
      allow(line, 0, page, PROT_READ);
      allow(line, page, page + rows, PROT_READ | PROT_WRITE);
    }
  }

 private:
  static constexpr size_t kBytes =
      kBatch * kGroups * kCapacity * kDepth * sizeof(kiln::f16);
  std::span<kiln::f16> all_;
};

std::vector<double> Product(const std::vector<float>& w,
                            const std::vector<double>& x) {
  std::vector<double> y(w.size() / x.size());
  for (size_t i = 0; i < w.size(); ++i)
    y[i / x.size()] += w[i] * x[i % x.size()];
  return y;
}

struct Model {
  std::vector<float> w_in =
      Noise((kHeads + 2 * kGroups) * kDepth * kWidth, 0.05F);
  std::vector<float> w_out = Noise(kWidth * kHeads * kDepth, 0.05F);

  // The heads of a token: queries and keys, turned, and then values.
  std::vector<double> Heads(const float* x, int32_t position) const {
    std::vector<double> heads = Product(w_in, {x, x + kWidth});
    for (size_t i = 0; i < (kHeads + kGroups) * kDepth; ++i) {
      const size_t d = i % kDepth;
      if (d >= kDepth / 2) continue;
      const double angle =
          position * std::pow(10000, -2 * static_cast<double>(d) / kDepth);
      const double low = heads[i];
      double& high = heads[i + kDepth / 2];
      heads[i] = low * std::cos(angle) - high * std::sin(angle);
      high = high * std::cos(angle) + low * std::sin(angle);
    }
    return heads;
  }

  // One softmax over all the rows of sequence `b` up to `position`.
  std::vector<double> FullAttention(const std::vector<double>& heads, size_t b,
                                    int32_t position, const Cache& keys,
                                    const Cache& values) const {
    std::vector<double> mixed(kHeads * kDepth);
    for (size_t h = 0; h < kHeads; ++h) {
      const size_t line = b * kGroups + h / kSharers;
      const std::span head(&mixed[h * kDepth], kDepth);
      double total = 0;
      for (int32_t j = 0; j <= position; ++j) {
        double score = 0;
        for (size_t d = 0; d < kDepth; ++d) {
          score +=
              heads[h * kDepth + d] * static_cast<float>(keys.Row(line, j)[d]);
        }
        const double weight = std::exp(score / std::sqrt(kDepth));
        total += weight;
        for (size_t d = 0; d < kDepth; ++d) {
          head[d] += weight * static_cast<float>(values.Row(line, j)[d]);
        }
      }
      for (double& value : head) value /= total;
    }
    return Product(w_out, mixed);
  }
};

// Whether `found` is within `tolerance` of `expected`, relative to their size.
template <typename T>
bool IsNear(const T* found, std::span<const double> expected,
            double tolerance) {
  double error = 0;
  double size = 0;
  for (const double value : expected) {
    error += std::pow(static_cast<float>(*found++) - value, 2);
    size += value * value;
  }
  return error <= tolerance * tolerance * size;
}

// Claims to have as many threads as it is given, and runs them in reverse.
kiln_context Pretend(int32_t threads) {
  return {threads,
          [](void*, int32_t count, void (*body)(void*, int32_t), void* job) {
            while (count > 0) body(job, --count);
          },
          nullptr};
}

void Decode(const Model& model, Positions positions, int steps) {
  const Cache keys(positions);
  const Cache values(positions);
  for (int step = 0; step < steps; ++step) {
    const std::vector<float> x = Noise(kBatch * kWidth, 1);
    keys.Protect(positions);
    values.Protect(positions);
    const auto run = [&](const kiln::Options& options) {
      std::vector<float> y(kBatch * kWidth);
      const kiln::Status status =
          decoder::step(x, positions, model.w_in, model.w_out, keys.all(),
                        values.all(), y, options);
      Require(status.ok(), status.message());
      return y;
    };
    const std::vector<float> y = run({});
    for (const int32_t threads : {1, 3, 16}) {
      const kiln_context context = Pretend(threads);
      Require(run({.context = &context}) == y, "threads change nothing");
    }
    for (size_t b = 0; b < kBatch; ++b) {
      const int32_t at = positions[b]++;
      const std::vector<double> heads = model.Heads(&x[b * kWidth], at);
      for (size_t g = 0; g < 2 * kGroups; ++g) {
        Require(IsNear((g < kGroups ? keys : values)
                           .Row(b * kGroups + g % kGroups, at),
                       {&heads[(kHeads + g) * kDepth], kDepth}, 1e-3),
                "the cache has the new row");
      }
      // The angles of late positions have few digits left in f32.
      Require(IsNear(&y[b * kWidth],
                     model.FullAttention(heads, b, at, keys, values), 1e-3),
              "the step matches full attention");
    }
  }
}

void RefuseFullCache(const Model& model) {
  const Positions positions = {3, kCapacity};
  const Cache keys(positions);
  const Cache values(positions);
  const std::vector<kiln::f16> before(keys.Row(kGroups, 0),
                                      keys.Row(kGroups + 1, 0));
  std::vector<float> y(kBatch * kWidth);
  const kiln::Status status =
      decoder::step(Noise(kBatch * kWidth, 1), positions, model.w_in,
                    model.w_out, keys.all(), values.all(), y);
  Require(status.code() == KILN_BAD_INDEX, "a full cache is reported");
  Require(std::memcmp(before.data(), keys.Row(kGroups, 0),
                      before.size() * sizeof(kiln::f16)) == 0,
          "a full cache keeps its rows");
}

}  // namespace

int main() {
  const Model model;
  Decode(model, {0, 1020}, 6);
  Decode(model, {kCapacity - 3, 254}, 3);
  RefuseFullCache(model);
  std::puts("every step matches full attention");
}
