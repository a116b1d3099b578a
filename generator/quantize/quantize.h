#ifndef KILN_GENERATOR_QUANTIZE_QUANTIZE_H_
#define KILN_GENERATOR_QUANTIZE_QUANTIZE_H_

// The graph passes for the symbolic ops of generator/ops/quantization.h. Both
// work in nested bodies too, and may leave nodes that nothing reads.

#include "absl/status/statusor.h"
#include "ir/graph.h"

namespace kiln {

// Turns each sum of products of two dequantized 8-bit tensors, whichever op
// made it, into an exact integer sum times the scales. Views and zero padding
// may lie between. A sum stays as it is if a scale or a zero point changes
// along it, or if it could overflow an i32. For a CPU, every such sum is
// of u8 times i8; for a `gpu`, the factors keep their types.
Function MatchQdq(const Function& function, bool gpu = false);

// Replaces every symbolic op with stages. An unknown one is an error.
absl::StatusOr<Function> Legalize(const Function& function, bool gpu = false);

}  // namespace kiln

#endif  // KILN_GENERATOR_QUANTIZE_QUANTIZE_H_
