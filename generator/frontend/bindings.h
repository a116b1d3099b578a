#ifndef KILN_GENERATOR_FRONTEND_BINDINGS_H_
#define KILN_GENERATOR_FRONTEND_BINDINGS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "ir/array.h"

namespace kiln {

// What `--param` and `--weights` supply to all the sources of one library. It
// remembers what was looked up, so that a misspelt name can be refused.
class Bindings {
 public:
  struct Param {
    int64_t value = 0;
    bool is_bound = false;  // "<=256": the size is known only at run time

    // As AddParam takes it.
    std::string Text() const;
  };
  struct Weight {
    Array values;
    std::string path;
  };

  // `text` is "256" or "<=256".
  absl::Status AddParam(const std::string& name, std::string_view text);
  // `bytes` are the contents of the .safetensors or .npy file at `path`.
  absl::Status AddWeights(const std::string& path, std::string_view bytes);

  // This marks none of them as used.
  const std::map<std::string, Param>& params() const { return params_; }
  std::optional<Param> FindParam(const std::string& name);
  std::optional<Weight> FindWeight(const std::string& name);

  // Call it after reading every source. Fails if a param was never looked up,
  // or if none of the tensors in some file was.
  absl::Status CheckAllUsed() const;

 private:
  std::map<std::string, Param> params_;
  std::map<std::string, Weight> weights_;
  std::set<std::string> unused_params_;
  std::set<std::string> unused_files_;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_BINDINGS_H_
