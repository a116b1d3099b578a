#ifndef KILN_GENERATOR_FRONTEND_BINDINGS_H_
#define KILN_GENERATOR_FRONTEND_BINDINGS_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ir/array.h"
#include "ir/sizes.h"

namespace kiln {

// Sorts the typical values. The error, for a range that contradicts itself,
// names the size and no place.
absl::StatusOr<SizeRange> CheckedRange(std::string_view name, SizeRange range);

// What the command line supplies to all the sources of one library. It
// remembers what was looked up, so that a misspelt name can be refused.
class Bindings {
 public:
  struct Options {
    // Weights are replaceable arrays.
    bool external_weights = false;
    // Files that specs may import, wherever they lie.
    std::vector<std::string> imports = {};
    // Specs may import no others.
    bool strict_imports = false;
  };
  struct Param {
    int64_t value = 0;
    std::optional<SizeRange> range = {};  // instead, for a run-time size

    // As AddParam takes it.
    std::string Text() const;
  };
  struct Weight {
    Array values;
    std::string path;
  };

  Bindings() = default;
  explicit Bindings(Options options) : options_(std::move(options)) {}

  // `text` is "256", "<=256" or "<=256 min 1 typical 16, 77".
  absl::Status AddParam(const std::string& name, std::string_view text);
  // `bytes` are the contents of the .safetensors or .npy file at `path`.
  absl::Status AddWeights(const std::string& path, std::string_view bytes);
  absl::Status AddWeights(const std::string& path,
                          const std::map<std::string, Array>& arrays);

  bool external_weights() const { return options_.external_weights; }
  // This marks none of them as used.
  const std::map<std::string, Param>& params() const { return params_; }
  std::optional<Param> FindParam(const std::string& name);
  std::optional<Weight> FindWeight(const std::string& name);
  // Likewise, for a weight that takes the place of a model's initializer. It is
  // never replaceable.
  std::optional<Weight> FindOverride(const std::string& name);
  // Counts the distinct models from 0, in the order that they are asked for.
  int NumberOfModel(const std::filesystem::path& path);

  // The file that `import "name"` means in a spec in `folder`: the one there,
  // or else the one among `imports` whose path ends in `name`. The error has no
  // place.
  absl::StatusOr<std::filesystem::path> FindImport(
      const std::filesystem::path& folder, const std::string& name) const;

  // Call it after reading every source. Fails if a param was never looked up,
  // or if none of the tensors in some file was. A file that overrides an
  // initializer must be used whole, or old and new weights would mix unseen.
  absl::Status CheckAllUsed() const;

 private:
  Options options_;
  std::map<std::string, Param> params_;
  std::map<std::string, Weight> weights_;
  std::set<std::string> unused_params_;
  std::set<std::string> unused_weights_;
  std::set<std::string> unused_files_;
  std::set<std::string> overriding_files_;
  std::map<std::filesystem::path, int> models_;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_BINDINGS_H_
