#include "generator/passes/masks.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "generator/passes/dead_code.h"
#include "generator/passes/walk.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// A float at or below this stands for minus infinity in a mask.
constexpr double kMaskedOut = -1e4;

// Matrices that hold `inside` where low <= column - row <= high, and `outside`
// elsewhere.
struct Band {
  int64_t low = 0;
  int64_t high = 0;
  double inside = 0;
  double outside = 0;
};

std::optional<Band> BandOf(const Array& array) {
  const std::vector<int64_t>& shape = array.shape();
  if (shape.size() < 2 || array.size() == 0 || array.replaceable())
    return std::nullopt;
  const int64_t rows = shape[shape.size() - 2];
  const int64_t columns = shape.back();
  if (rows < 2 || columns < 2) return std::nullopt;
  const auto diagonal = [&](int64_t d) {
    return array.Real(d < 0 ? -d * columns : d);
  };

  Band band = {.low = 1 - rows, .outside = diagonal(1 - rows)};
  while (band.low < columns && diagonal(band.low) == band.outside) ++band.low;
  if (band.low == columns) return std::nullopt;
  band.inside = diagonal(band.low);
  band.high = band.low;
  while (band.high + 1 < columns && diagonal(band.high + 1) == band.inside)
    ++band.high;
  const auto [least, most] = std::minmax(band.inside, band.outside);
  if (array.type() != DType::kBool &&
      !(IsFloat(array.type()) && most == 0 && least <= kMaskedOut)) {
    return std::nullopt;
  }
  for (int64_t i = 0; i < array.size(); ++i) {
    const int64_t d = i % columns - i / columns % rows;
    const bool is_inside = band.low <= d && d <= band.high;
    if (array.Real(i) != (is_inside ? band.inside : band.outside))
      return std::nullopt;
  }
  return band;
}

// The index that `e` converts without loss; else empty.
Expr AsIndex(Expr e) {
  if (!IsSigned(e.type()) || e.node().reads_memory) return {};
  if (e.Is(Op::kConstant) &&
      std::abs(static_cast<double>(e.integer())) < 0x1p48) {
    return Index(e.integer());
  }
  Expr index;
  if (e.Is(Op::kCast) && e.arg(0).type() == DType::kIndex) index = e.arg(0);
  if (e.Is(Op::kAdd) || e.Is(Op::kSub)) {
    const Expr a = AsIndex(e.arg(0));
    const Expr b = a ? AsIndex(e.arg(1)) : a;
    if (b) index = Apply(e.op(), {a, b});
  }
  return index && index.bounds().min > e.bounds().min &&
                 index.bounds().max < e.bounds().max
             ? index
             : Expr();
}

bool IsOnIndices(Expr mask) {
  return mask.Is(Op::kSelect) && !mask.node().reads_memory;
}

// Where `mask` is 0, if it selects between that and minus infinity; else empty.
Expr KeptBy(Expr mask) {
  if (!mask.Is(Op::kSelect) || !IsFloat(mask.type())) return {};
  const Expr zero = Like(mask, 0);
  const Expr never = Lowest(mask.type());
  if (mask.arg(1) == zero && mask.arg(2) == never) return mask.arg(0);
  if (mask.arg(1) == never && mask.arg(2) == zero) return Not(mask.arg(0));
  return {};
}

class Masks {
 public:
  explicit Masks(Function& function)
      : constants_(AllConstants(function)), maps_(function) {}

  Expr Simplify(Expr e) {
    if (e.Is(Op::kRead) && e.type() == DType::kBool) return Formula(e);
    if (e.Is(Op::kLt) || e.Is(Op::kLe) || e.Is(Op::kEq)) return Comparison(e);
    if (!IsFloat(e.type())) return e;
    if (e.Is(Op::kAdd)) return Sum(e);
    // `attention` tests a mask for minus infinity before it adds it.
    const Expr never = Lowest(e.type());
    const bool tests_twice =
        e.Is(Op::kSelect) && e.arg(2).Is(Op::kSelect) &&
        e == Select(Not(e.arg(2).arg(0)), never, e.arg(2)) &&
        e.arg(2).arg(2) == never;
    return tests_twice ? e.arg(2) : e;
  }

 private:
  Expr Comparison(Expr e) {
    if (e.arg(0).type() == DType::kIndex) return e;
    for (const int side : {0, 1}) {
      if (!e.Is(Op::kEq) || !IsFloat(e.arg(0).type()) ||
          e.arg(1 - side) != Lowest(e.arg(0).type())) {
        continue;
      }
      const Expr mask = Formula(e.arg(side));
      if (const Expr kept = KeptBy(mask)) return Not(kept);
    }
    const Expr a = AsIndex(e.arg(0));
    const Expr b = AsIndex(e.arg(1));
    return a && b ? Apply(e.op(), {a, b}) : e;
  }

  Expr Sum(Expr e) {
    for (const int side : {1, 0}) {
      const Expr mask = Formula(e.arg(side));
      const Expr x = e.arg(1 - side);
      if (const Expr kept = KeptBy(mask))
        return Select(kept, x, Lowest(e.type()));
      if (IsOnIndices(mask)) return side == 1 ? x + mask : mask + x;
    }
    return e;
  }

  // `e`, or a select that equals it: on its indices if it reads a banded
  // constant, or on data if it reads a mask of 0 and minus infinity.
  Expr Formula(Expr e) {
    if (e.Is(Op::kCast)) {
      const Expr inner = Formula(e.arg(0));
      if (!IsOnIndices(inner) && !KeptBy(inner)) return e;
      return Select(inner.arg(0), Cast(e.type(), inner.arg(1)),
                    Cast(e.type(), inner.arg(2)));
    }
    if (const Expr formula = IsGather(e) ? Expr() : maps_.Behind(e)) {
      const Expr mask = formula.Is(Op::kCast) && formula.arg(0).Is(Op::kSelect)
                            ? Formula(formula)
                            : formula;
      return KeptBy(mask) ? mask : e;
    }
    const auto constant = constants_.find(e.name());
    if (!e.Is(Op::kRead) || constant == constants_.end() || IsGather(e))
      return e;
    const auto [it, is_new] = bands_.try_emplace(e.name());
    if (is_new) it->second = BandOf(constant->second);
    const std::optional<Band>& band = it->second;
    if (!band) return e;
    const Expr d = e.args().back() - e.arg(e.args().size() - 2);
    const Expr inside = And(Le(band->low, d), Le(d, band->high));
    if (e.type() == DType::kBool)
      return band->inside != 0 ? inside : Not(inside);
    return Select(inside, Like(e, band->inside), Like(e, band->outside));
  }

  absl::flat_hash_map<std::string, Array> constants_;
  Maps maps_;
  absl::flat_hash_map<std::string, std::optional<Band>> bands_;
};

}  // namespace

Function MasksToPredicates(Function function) {
  Masks masks(function);
  for (Node* node : AllNodes(function.nodes)) {
    auto* stage = std::get_if<Stage>(&node->op);
    if (stage == nullptr || IsSumOfProducts(*stage)) continue;
    *stage = stage->Map([&](Expr root) {
      return Rewrite(root, [&](Expr e) { return masks.Simplify(e); });
    });
  }
  return EliminateDeadCode(std::move(function));
}

}  // namespace kiln
