#ifndef KILN_IR_EVALUATOR_ARITHMETIC_H_
#define KILN_IR_EVALUATOR_ARITHMETIC_H_

// Elementwise ops on runs of values, each held as LaneValue::bits describes.

#include <cstddef>
#include <cstdint>

#include "ir/expr.h"

namespace kiln::evaluator {

struct Operands {
  DType from;  // the type of `a`
  DType to;    // the type of `result`, which overlaps no operand
  size_t count;
  uint64_t* result;
  const uint64_t* a;
  const uint64_t* b;
  const uint64_t* c;
};

// Defined for all operands, so it may run on threads that are not active.
using Operation = void (*)(const Operands&);

// For an op from kAdd to kSigmoid. Null if lowered code may not apply it to
// these types.
Operation OperationFor(Expr e);

uint64_t RealBits(DType type, double value);
double RealValue(DType type, uint64_t bits);

}  // namespace kiln::evaluator

#endif  // KILN_IR_EVALUATOR_ARITHMETIC_H_
