#ifndef KILN_TARGETS_CUDA_FRAGMENTS_H_
#define KILN_TARGETS_CUDA_FRAGMENTS_H_

// What the meanings of mma.sync and wgmma share.

#include <array>
#include <cstdint>

#include "ir/evaluator/arithmetic.h"
#include "ir/evaluator/instruction.h"

namespace kiln::cuda {

// A row of A or a column of B.
struct Line {
  std::array<double, 32> values = {};
  bool defined = true;

  void Set(int depth, DType type, LaneValue value) {
    values[depth] = IsFloat(type)
                        ? evaluator::RealValue(type, value.bits)
                        : static_cast<double>(static_cast<int64_t>(value.bits));
    defined &= value.defined;
  }
};

// The 16 rows of A, from the warp's registers.
inline std::array<Line, 16> RowsOf(const Execution& warp, int operand) {
  const DType type = warp.call().arg(operand).type();
  const int n = 4 / ByteSize(type);
  std::array<Line, 16> rows;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int e = 0; e < 4 * n; ++e) {
      const int i = e / n;
      rows[lane / 4 + 8 * (i % 2)].Set(n * (4 * (i / 2) + lane % 4) + e % n,
                                       type, warp.Operand(operand, lane, e));
    }
  }
  return rows;
}

// `sum`, an f32 or an i32, plus the products of two lines.
inline LaneValue AddProducts(DType type, LaneValue sum, const Line& row,
                             const Line& column) {
  double products = 0;
  for (int k = 0; k < (IsFloat(type) ? 16 : 32); ++k) {
    products += row.values[k] * column.values[k];
  }
  sum.defined &= row.defined && column.defined;
  sum.bits = IsFloat(type)
                 ? evaluator::RealBits(
                       type, evaluator::RealValue(type, sum.bits) + products)
                 : WrapToType(type, static_cast<int64_t>(sum.bits) +
                                        static_cast<int64_t>(products));
  return sum;
}

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_FRAGMENTS_H_
