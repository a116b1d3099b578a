#ifndef KILN_TARGETS_CUDA_RULES_MATRIX_FORM_H_
#define KILN_TARGETS_CUDA_RULES_MATRIX_FORM_H_

// A contraction seen as a batch of matrix products. A convolution is one too:
// its rows are pixels, and its depth is the channels and the taps.

#include <cstdint>
#include <optional>
#include <vector>

#include "targets/common/rules/structure.h"
#include "targets/cuda/rules/mapping.h"

namespace kiln::cuda {

struct MatrixForm {
  // nullopt unless operands are reused along enough rows and enough columns to
  // be worth holding in shared memory.
  static std::optional<MatrixForm> Of(const Structure& stage);

  // Variables. The columns have the results' last axis that is no batch.
  std::vector<int> batch;
  std::vector<int> rows;
  std::vector<int> columns;
  int depth = 0;  // the longest of the domain
  std::vector<int> taps;
  std::vector<const Stream*> operands;

  // Distinct tiles, no larger than `lengths`, that a block might accumulate.
  std::vector<Lengths> Tiles(const Lengths& lengths) const;
};

// The product of the `lengths` of some variables.
int64_t VolumeOf(const std::vector<int>& vars, const Lengths& lengths);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_MATRIX_FORM_H_
