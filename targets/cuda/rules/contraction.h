#ifndef KILN_TARGETS_CUDA_RULES_CONTRACTION_H_
#define KILN_TARGETS_CUDA_RULES_CONTRACTION_H_

#include <vector>

#include "targets/cuda/rules/mapping.h"
#include "targets/cuda/rules/matrix_form.h"

namespace kiln::cuda {

// Ways to compute the site's tile as a product of slices in shared memory, with
// the sums, and so any epilogue, in registers. They use mma.sync if `matrix`
// says that the stage may, and its shape allows. There may be none.
std::vector<Mapping> ContractionMappings(const Site& site,
                                         const MatrixForm& product,
                                         bool matrix);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_CONTRACTION_H_
