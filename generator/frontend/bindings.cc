#include "generator/frontend/bindings.h"

#include <algorithm>
#include <cstddef>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "generator/frontend/weights/weights.h"
#include "re2/re2.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLargestBound = int64_t{1} << 40;
// Each one lengthens the search for a schedule.
constexpr size_t kMostTypicalValues = 8;

template <typename... Parts>
absl::Status Error(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

std::optional<SizeRange> ParseRange(std::string_view text) {
  static constexpr LazyRE2 kRange = {
      R"(\s*<=\s*(\d+)(?:\s+min\s+(\d+))?(?:\s+typical\s+(\S.*?))?\s*)"};
  SizeRange range;
  std::optional<int64_t> least;
  std::string typical;
  if (!RE2::FullMatch(text, *kRange, &range.bound, &least, &typical)) {
    return std::nullopt;
  }
  range.least = least.value_or(0);
  for (const std::string_view value :
       absl::StrSplit(typical, ',', absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(value, &range.typical.emplace_back())) {
      return std::nullopt;
    }
  }
  return range;
}

}  // namespace

absl::StatusOr<SizeRange> CheckedRange(std::string_view name, SizeRange range) {
  if (range.bound < 1 || range.bound > kLargestBound) {
    return Error("the bound of `", name,
                 "` must be a fixed integer from 1 to 2^40");
  }
  if (range.least < 0 || range.least >= range.bound) {
    return Error("the `min` of `", name, "` must be a fixed integer from 0 to ",
                 range.bound - 1);
  }
  std::vector<int64_t>& typical = range.typical;
  std::ranges::sort(typical);
  typical.erase(std::ranges::unique(typical).begin(), typical.end());
  const int64_t first = std::max<int64_t>(range.least, 1);
  if (typical.size() > kMostTypicalValues ||
      (!typical.empty() &&
       (typical.front() < first || typical.back() > range.bound))) {
    return Error("the `typical` values of `", name, "` must be at most ",
                 kMostTypicalValues, " fixed integers from ", first, " to ",
                 range.bound);
  }
  return range;
}

std::string Bindings::Param::Text() const {
  return range ? ToString(*range) : absl::StrCat(value);
}

absl::Status Bindings::AddParam(const std::string& name,
                                std::string_view text) {
  Param param;
  if (const std::optional<SizeRange> range = ParseRange(text)) {
    ABSL_ASSIGN_OR_RETURN(param.range, CheckedRange(name, *range),
                          _.SetPrepend() << "error: in `params` (--param), ");
  } else if (!absl::SimpleAtoi(text, &param.value)) {
    return Error("error: the param `", name,
                 "` must be an integer such as `256` or a bound such as "
                 "`<=256` or `<=256 min 1 typical 16, 77`, not `",
                 text, "`");
  }
  if (!params_.emplace(name, param).second) {
    return Error("error: the param `", name, "` is given twice");
  }
  unused_params_.insert(name);
  return absl::OkStatus();
}

absl::Status Bindings::AddWeights(const std::string& path,
                                  std::string_view bytes) {
  ABSL_ASSIGN_OR_RETURN(const auto arrays, ParseWeights(path, bytes));
  return AddWeights(path, arrays);
}

absl::Status Bindings::AddWeights(const std::string& path,
                                  const std::map<std::string, Array>& arrays) {
  for (const auto& [name, values] : arrays) {
    const auto [it, is_new] = weights_.emplace(name, Weight{values, path});
    if (!is_new) {
      return Error(path, ": error: `", name, "` is also in ", it->second.path);
    }
    unused_weights_.insert(name);
  }
  unused_files_.insert(path);
  return absl::OkStatus();
}

std::optional<Bindings::Param> Bindings::FindParam(const std::string& name) {
  const auto it = params_.find(name);
  if (it == params_.end()) return std::nullopt;
  unused_params_.erase(name);
  return it->second;
}

std::optional<Bindings::Weight> Bindings::FindWeight(const std::string& name) {
  const auto it = weights_.find(name);
  if (it == weights_.end()) return std::nullopt;
  Weight weight = it->second;
  unused_weights_.erase(name);
  unused_files_.erase(weight.path);
  if (external_weights()) {
    weight.values = weight.values.WithOrigin("const " + name);
  }
  return weight;
}

std::optional<Bindings::Weight> Bindings::FindOverride(
    const std::string& name) {
  if (!FindWeight(name)) return std::nullopt;
  const Weight& weight = weights_.at(name);
  overriding_files_.insert(weight.path);
  return weight;
}

int Bindings::NumberOfModel(const fs::path& path) {
  return models_.try_emplace(path.lexically_normal(), models_.size())
      .first->second;
}

absl::StatusOr<fs::path> Bindings::FindImport(const fs::path& folder,
                                              const std::string& name) const {
  fs::path beside = (folder / name).lexically_normal();
  const std::string ending = "/" + fs::path(name).lexically_normal().string();
  std::set<fs::path> found;
  for (const std::string& declared : options_.imports) {
    const fs::path path = fs::path(declared).lexically_normal();
    if (path == beside) return beside;
    if (("/" + path.string()).ends_with(ending)) found.insert(path);
  }
  if (std::error_code ignored; !options_.strict_imports &&
                               (found.empty() || fs::exists(beside, ignored))) {
    return beside;
  }
  if (found.size() == 1) return *found.begin();
  if (found.empty()) {
    return Error("`", name,
                 "` is not a declared input; list it in `additional_inputs`");
  }
  return Error("`", name, "` could be ", found.begin()->string(), " or ",
               found.rbegin()->string(), "; give more of its path");
}

absl::Status Bindings::CheckAllUsed() const {
  if (!unused_params_.empty()) {
    return Error("error: no source has a param or a symbolic size called `",
                 *unused_params_.begin(), "`");
  }
  for (const std::string& name : unused_weights_) {
    const std::string& path = weights_.at(name).path;
    if (!overriding_files_.contains(path)) continue;
    return Error(path, ": error: this file overrides initializers, but its `",
                 name, "` matches no initializer and no const");
  }
  if (unused_files_.empty()) return absl::OkStatus();
  const std::string& path = *unused_files_.begin();
  const auto example = std::ranges::find_if(
      weights_, [&](const auto& entry) { return entry.second.path == path; });
  return Error(
      path,
      ": error: no constant takes its values from this file, which holds ",
      example == weights_.end() ? "nothing" : "`" + example->first + "`");
}

}  // namespace kiln
