#ifndef KILN_TARGETS_CUDA_HOST_TABLE_H_
#define KILN_TARGETS_CUDA_HOST_TABLE_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/array.h"
#include "targets/cuda/variant.h"

namespace kiln::cuda {

// The table of runtime/kiln_cuda_script.h: data, and names of functions.
using HostTable = std::vector<std::variant<Array, std::string>>;

// The table of the first function. A program that exceeds the launcher's limits
// is an InvalidArgument error.
absl::StatusOr<HostTable> MakeHostTable(std::span<const Variant> variants,
                                        std::string_view fatbin);
HostTable ForFunction(HostTable table, size_t function);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_HOST_TABLE_H_
