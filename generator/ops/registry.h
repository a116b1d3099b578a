#ifndef KILN_GENERATOR_OPS_REGISTRY_H_
#define KILN_GENERATOR_OPS_REGISTRY_H_

#include <string_view>
#include <vector>

#include "generator/ops/op.h"

namespace kiln {

struct OpFamily {
  std::string_view title;
  std::vector<OpDef> ops;
};

// Every op, in the manual's order.
const std::vector<OpFamily>& OpFamilies();

// The op that specs call `name`, or null. Operators have NumPy's names: add,
// subtract, multiply, divide, floor_divide, mod, power, negative, matmul,
// equal, not_equal, less, less_equal, greater, greater_equal, logical_and,
// logical_or, logical_not, bitwise_and, bitwise_or, bitwise_xor, invert,
// left_shift and right_shift. Conversion is cast(x, type) and selection
// where(c, a, b).
const OpDef* FindOp(std::string_view name);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_REGISTRY_H_
