#ifndef KILN_TARGETS_CUDA_PTX_H_
#define KILN_TARGETS_CUDA_PTX_H_

#include <string>

#include "absl/status/statusor.h"
#include "targets/common/llvm/module.h"
#include "targets/cuda/variant.h"

namespace kiln::cuda {

// The variant's entries and its marker, as PTX or as LLVM IR. An entry takes a
// pointer for each of its kernel's arguments, an i64 for each size, and the
// error flag.
absl::StatusOr<std::string> GeneratePtx(
    const Variant& variant, CodeFormat format = CodeFormat::kAssembly);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PTX_H_
