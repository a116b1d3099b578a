#include "ir/schedule/winograd_transform.h"

#include <array>
#include <cmath>
#include <cstddef>
#include <utility>

namespace kiln {
namespace {

using Exprs = std::vector<Expr>;
using Reals = std::vector<double>;

// At 0, plus and minus each of `points`, and infinity, in that order.
class Symmetric : public WinogradTransform {
 public:
  explicit Symmetric(Reals points) : points_(std::move(points)) {}

  Exprs Input(const Exprs& d) const override {
    Exprs rows = {Evens(-1, d, 0)};
    for (int i = 0; i < std::ssize(points_); ++i) {
      const Expr odd = Evens(i, d, 1);
      rows.push_back(AddMultiple(Evens(i, d, 2), points_[i], odd));
      rows.push_back(AddMultiple(Evens(i, d, 2), -points_[i], odd));
    }
    rows.push_back(Evens(-1, d, 1));
    return rows;
  }

  Reals Filter(int tap) const override {
    Reals rows = {tap == 0 ? 1 / Polynomial(-1).front() : 0};
    for (const double p : points_) {
      double slope = 2 * p * p;
      for (const double q : points_) slope *= q == p ? 1 : p * p - q * q;
      rows.push_back(std::pow(p, tap) / slope);
      rows.push_back(std::pow(-p, tap) / slope);
    }
    rows.push_back(tap == kTaps - 1 ? 1 : 0);
    return rows;
  }

  Exprs Output(const Exprs& m) const override {
    const int outputs = 2 * static_cast<int>(points_.size());
    Exprs rows;
    for (int k = 0; k < outputs; ++k) {
      Expr sum = k == 0 ? m.front() : k == outputs - 1 ? m.back() : Expr();
      for (size_t i = 0; i < points_.size(); ++i) {
        const Expr pair = k % 2 == 0 ? m[2 * i + 1] + m[2 * i + 2]
                                     : m[2 * i + 1] - m[2 * i + 2];
        const double weight = std::pow(points_[i], k);
        sum = sum ? AddMultiple(sum, weight, pair) : pair * weight;
      }
      rows.push_back(sum);
    }
    return rows;
  }

 private:
  static Expr AddMultiple(Expr sum, double weight, Expr x) {
    if (std::abs(weight) == 1) return weight > 0 ? sum + x : sum - x;
    return Fma(x, Like(x, weight), sum);
  }

  // The coefficients of the product of z - p^2 over all points but `skipped`.
  Reals Polynomial(int skipped) const {
    Reals coefficients = {1};
    for (int i = 0; i < std::ssize(points_); ++i) {
      if (i == skipped) continue;
      coefficients.insert(coefficients.begin(), 0);
      for (size_t k = 0; k + 1 < coefficients.size(); ++k) {
        coefficients[k] -= points_[i] * points_[i] * coefficients[k + 1];
      }
    }
    return coefficients;
  }

  // Every other element of `d` from `first`, weighted by that polynomial.
  Expr Evens(int skipped, const Exprs& d, size_t first) const {
    const Reals coefficients = Polynomial(skipped);
    size_t k = coefficients.size() - 1;
    Expr sum = d[first + 2 * k];
    while (k-- > 0) sum = AddMultiple(sum, coefficients[k], d[first + 2 * k]);
    return sum;
  }

  Reals points_;
};

Expr Quarter(Expr sum) { return Apply(Op::kShr, {sum, Like(sum, 2)}); }

// At 0, 1, -1 and infinity, with the filter doubled.
class TwoIntegers : public Symmetric {
 public:
  TwoIntegers() : Symmetric({1}) {}

  Reals Filter(int tap) const override {
    Reals rows = Symmetric::Filter(tap);
    for (double& weight : rows) weight *= 2;
    return rows;
  }

  Expr Unscale(Expr sum) const override { return Quarter(sum); }
};

// At 0, 1, -1, 2, -1/2 and infinity, with the filter times 30. Sums that wrap
// can be divided by an odd number, but each factor of 2 loses a bit: the usual
// 2 and -2 would lose three along each axis, and these points lose one.
class FourIntegers : public WinogradTransform {
 public:
  // No row's positive or negative weights come to more than 98 along two axes.
  Exprs Input(const Exprs& d) const override {
    const auto t = [&](int k) { return d[k + 2] - d[k]; };
    const auto u = [&](int k) { return t(k) * 2 - d[k + 1] * 3; };
    const auto edge = [&](int k) {
      return t(k + 2) * 2 - t(k) * 2 - t(k + 1) * 3;
    };
    return {edge(0),         u(2) + u(1),     u(2) - u(1),
            t(2) * 2 + t(1), t(2) - t(1) * 2, edge(1)};
  }

  // No row's weights come to more than 15 * 15 along two axes.
  Reals Filter(int tap) const override {
    constexpr std::array<std::array<double, 6>, kTaps> kWeights = {
        {{15, -5, 5, 1, -4, 0}, {0, -5, -5, 2, 2, 0}, {0, -5, 5, 4, -1, 15}}};
    return {kWeights[tap].begin(), kWeights[tap].end()};
  }

  Exprs Output(const Exprs& m) const override {
    const Expr even = m[1] + m[2];
    const Expr odd = m[1] - m[2];
    return {even + m[0] + m[3] + m[4] * 8, odd + m[3] * 2 - m[4] * 4,
            even + m[3] * 4 + m[4] * 2, odd + m[5] + m[3] * 8 - m[4]};
  }

  Expr Unscale(Expr sum) const override {
    constexpr int32_t kInverseOf225 = -2023406815;
    static_assert(static_cast<uint32_t>(kInverseOf225) * 225 == 1);
    return Quarter(sum * kInverseOf225);
  }
};

}  // namespace

std::unique_ptr<WinogradTransform> WinogradTransform::ForFloats(
    int64_t outputs) {
  // Points on both sides of 1 give a quarter of the error of 1 and 2.
  return std::make_unique<Symmetric>(outputs == 2 ? Reals{1}
                                                  : Reals{0.625, 1.5});
}

std::unique_ptr<WinogradTransform> WinogradTransform::ForIntegers(
    int64_t outputs) {
  if (outputs == 2) return std::make_unique<TwoIntegers>();
  return std::make_unique<FourIntegers>();
}

}  // namespace kiln
