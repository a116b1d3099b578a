#ifndef KILN_GENERATOR_FRONTEND_WEIGHTS_WEIGHTS_H_
#define KILN_GENERATOR_FRONTEND_WEIGHTS_WEIGHTS_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/array.h"

namespace kiln {

// The tensors in `bytes`, the contents of the .safetensors or .npy file at
// `path`. A .npy file holds one, named after the file. Errors begin with
// "<path>: error: ".
absl::StatusOr<std::map<std::string, Array>> ParseWeights(
    std::string_view path, std::string_view bytes);

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_WEIGHTS_WEIGHTS_H_
