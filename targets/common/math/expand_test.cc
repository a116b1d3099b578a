// The compiled functions against libm's long double ones. The bounds here are
// those of docs/numerics.md.

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <numbers>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "ir/expr.h"
#include "ir/loops.h"
#include "targets/cpu/machine.h"
#include "targets/cpu/testing/run.h"

namespace kiln {
namespace {

using Real = long double;

struct Bound {
  Op op;
  Real (*exact)(Real);  // null for kPow
  double f32_ulps;
  double f64_ulps;
  bool flushes = false;  // results below twice the least normal may be zero
};

constexpr Bound kBounds[] = {
    {Op::kExp, expl, 6, 2, true},
    {Op::kExpm1, expm1l, 2, 2},
    {Op::kLog, logl, 2, 2},
    {Op::kLog1p, log1pl, 2, 2},
    {Op::kPow, nullptr, 1, 64, true},
    {Op::kSin, sinl, 3, 4},
    {Op::kCos, cosl, 3, 4},
    {Op::kTan, tanl, 5, 5},
    {Op::kAsin, asinl, 4, 4},
    {Op::kAcos, acosl, 4, 4},
    {Op::kAtan, atanl, 3, 3},
    {Op::kSinh, sinhl, 2, 2},
    {Op::kCosh, coshl, 2, 2},
    {Op::kTanh, tanhl, 10, 3},
    {Op::kAsinh, asinhl, 3, 3},
    {Op::kAcosh, acoshl, 3, 3},
    {Op::kAtanh, atanhl, 3, 3},
    {Op::kErf, erfl, 10, 3},
    {Op::kSigmoid, [](Real x) { return 1 / (1 + expl(-x)); }, 7, 3, true},
};

constexpr int kLanes = 4;

// Set KILN_MATH_SAMPLES for a longer measurement.
int64_t SampleCount() {
  const char* text = std::getenv("KILN_MATH_SAMPLES");
  return (text != nullptr ? std::stoll(text) : 12000) / kLanes * kLanes;
}

// Every pair of special values, then random bits and random values in the
// ranges where some function is at its worst.
std::vector<Array> Samples(DType type) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  std::vector<double> special;
  for (const double x : {0.0, 0.5, 1.0, 2.0, 3.0, 1e-42, 5e-324, 88.7, 89.4,
                         709.7, 710.4, 3.4e38, 1.7e308, kInf, double{NAN}}) {
    special.insert(special.end(), {x, -x});
  }
  const Array x(type, {SampleCount()});
  const Array y(type, {SampleCount()});
  // NOLINTNEXTLINE(bugprone-random-generator-seed): the test must repeat.
  std::mt19937_64 random(1);
  const auto unit = [&] { return std::ldexp(random() >> 11, -52) - 1; };
  const double log_max = type == DType::kF32 ? 89 : 710;
  const int64_t count = std::ssize(special);
  for (int64_t i = 0; i < x.size(); ++i) {
    const uint64_t bits = random();
    const double choices[] = {
        type == DType::kF32 ? std::bit_cast<float>(static_cast<uint32_t>(bits))
                            : std::bit_cast<double>(bits),
        unit(),
        4 * unit(),
        10 * unit(),
        log_max * unit(),
        1 + std::ldexp(unit(), -static_cast<int>(bits % 24)),
        std::numbers::pi / 2 * static_cast<double>(bits % 8000)};
    const bool paired = i < count * count;
    x.SetReal(i, paired ? special[i % count] : choices[i % std::size(choices)]);
    // An exponent that keeps most powers finite.
    const double power = log_max * unit() / std::log(std::abs(x.Real(i)));
    y.SetReal(i, paired       ? special[i / count]
                 : i % 2 == 0 ? power
                              : std::round(power));
  }
  return {x, y};
}

double Ulps(DType type, double found, Real exact, bool flushes) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  if (std::isnan(exact) || std::isnan(found)) {
    return std::isnan(exact) && std::isnan(found) ? 0 : kWrong;
  }
  if (std::signbit(exact) != std::signbit(found)) return kWrong;
  const bool single = type == DType::kF32;
  const int least = single ? -126 : -1022;
  const Real overflow = std::ldexp(1.0L, single ? 128 : 1024);
  const Real size = std::fmin(std::abs(exact), overflow);
  if (flushes && found == 0 && size < std::ldexp(2.0L, least)) return 0;
  const int exponent = std::max(least, size == 0 ? least : std::ilogb(size));
  return static_cast<double>(
      std::ldexp(std::abs(std::fmin(std::abs(found), overflow) - size),
                 (single ? 23 : 52) - exponent));
}

Program Functions(DType type, int64_t count) {
  Kernel kernel;
  const Expr i = Var("i", Index(count / kLanes));
  const auto argument = [&](const std::string& name,
                            KernelArgument::Role role) {
    kernel.arguments.push_back({{name, type, count}, role});
    return Access{name, type, kLanes, i * kLanes};
  };
  const Expr x = Load(argument("x", KernelArgument::Role::kInput));
  const Expr y = Load(argument("y", KernelArgument::Role::kInput));
  std::vector<Stmt> body;
  for (const Bound& bound : kBounds) {
    const Expr value =
        bound.exact != nullptr ? Apply(bound.op, {x}) : Apply(bound.op, {x, y});
    const Access out =
        argument(std::string(Name(bound.op)), KernelArgument::Role::kOutput);
    body.push_back(For(i, i.arg(0), LoopKind::kSerial, Store(out, value)));
  }
  kernel.body = Block(body);
  return cpu::ProgramOf(kernel);
}

void CheckFunction(const Bound& bound, const Array& x, const Array& y,
                   const std::vector<Array>& results) {
  const DType type = x.type();
  const bool bounded =
      bound.op == Op::kTanh || bound.op == Op::kErf || bound.op == Op::kSigmoid;
  double worst = 0;
  std::string where;
  for (int64_t i = 0; i < x.size(); ++i) {
    const Real exact = bound.exact != nullptr ? bound.exact(x.Real(i))
                                              : powl(x.Real(i), y.Real(i));
    for (const Array& result : results) {
      const double found = result.Real(i);
      if (bounded && (std::abs(found) > 1 || std::isinf(x.Real(i)))) {
        ASSERT_EQ(found, exact) << Name(bound.op) << " of " << x.Real(i);
      }
      const double error = Ulps(type, found, exact, bound.flushes);
      if (error <= worst) continue;
      worst = error;
      where =
          absl::StrCat(" at ", x.Real(i), ", ", y.Real(i), " giving ", found);
    }
  }
  std::cout << Name(type) << " " << Name(bound.op) << ": " << worst << where
            << "\n";
  EXPECT_LE(worst, type == DType::kF32 ? bound.f32_ulps : bound.f64_ulps)
      << Name(type) << " " << Name(bound.op) << where;
}

TEST(Math, KeepsItsBounds) {
  for (const DType type : {DType::kF32, DType::kF64}) {
    const std::vector<Array> inputs = Samples(type);
    const Program program = Functions(type, SampleCount());
    std::vector<std::vector<Array>> results(std::size(kBounds));
    for (const cpu::Machine* machine : cpu::TestableMachines()) {
      if (!machine->base.empty()) continue;
      std::vector<Array> buffers = inputs;
      for (std::vector<Array>& result : results) {
        buffers.push_back(result.emplace_back(Array(type, {SampleCount()})));
      }
      ASSERT_EQ(cpu::CompileAndRun(program, *machine, buffers),
                absl::StatusOr<int>(0));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      CheckFunction(kBounds[i], inputs[0], inputs[1], results[i]);
    }
  }
}

TEST(Math, TakesRootsForQuarterPowers) {
  for (const DType type : {DType::kF32, DType::kF64}) {
    const Array x = Samples(type)[0];
    for (const double exponent : {-1.5, -0.75, -0.25, 0.25, 0.75, 1.5}) {
      const Expr i = Var("i", Index(x.size() / kLanes));
      const Expr base = Load({"x", type, kLanes, i * kLanes});
      const Kernel kernel = {
          {{{"x", type, x.size()}, KernelArgument::Role::kInput},
           {{"y", type, x.size()}, KernelArgument::Role::kOutput}},
          {},
          Block({For(i, i.arg(0), LoopKind::kSerial,
                     Store({"y", type, kLanes, i * kLanes},
                           Apply(Op::kPow, {base, Like(base, exponent)})))})};
      const Array result(type, {x.size()});
      ASSERT_EQ(cpu::CompileAndRun(cpu::ProgramOf(kernel), cpu::HostMachine(),
                                   {x, result}),
                absl::StatusOr<int>(0));
      const Array y(type, {x.size()});
      for (int64_t k = 0; k < y.size(); ++k) y.SetReal(k, exponent);
      CheckFunction({Op::kPow, nullptr, 8, 8, true}, x, y, {result});
    }
  }
}

}  // namespace
}  // namespace kiln
