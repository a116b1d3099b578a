#ifndef KILN_IR_SIZES_H_
#define KILN_IR_SIZES_H_

// What is known at build time about the values of run-time sizes.

#include <cstdint>
#include <string>
#include <vector>

#include "ir/expr.h"
#include "ir/visit.h"

namespace kiln {

struct SizeRange {
  int64_t least = 0;
  int64_t bound = 0;  // more than `least`
  // The values that schedules aim at, ascending. They never change a result
  // beyond rounding.
  std::vector<int64_t> typical = {};

  bool Holds(int64_t value) const { return least <= value && value <= bound; }
};

// "<= 256 min 1 typical 16, 77", as specs and `params` spell it. The parts that
// have their defaults are left out.
std::string ToString(const SizeRange& range);

Expr Size(std::string name, const SizeRange& range);

// The range of a kSize. Any other index has its bounds and no typical values.
SizeRange RangeOf(Expr size);

// "size T <= 256\n" for each of `sizes`.
std::string Declarations(const std::vector<Expr>& sizes);

// A few settings of all of `sizes`, from the smallest to the largest, in which
// each takes its typical values in turn. One that has none is at its bound.
// There is at least one setting.
std::vector<Substitution> TypicalSettings(const std::vector<Expr>& sizes);

}  // namespace kiln

#endif  // KILN_IR_SIZES_H_
