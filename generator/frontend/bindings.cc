#include "generator/frontend/bindings.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "generator/frontend/weights/weights.h"

namespace kiln {

std::string Bindings::Param::Text() const {
  return absl::StrCat(is_bound ? "<=" : "", value);
}

absl::Status Bindings::AddParam(const std::string& name,
                                std::string_view text) {
  std::string_view number = absl::StripAsciiWhitespace(text);
  Param param = {.is_bound = absl::ConsumePrefix(&number, "<=")};
  if (!absl::SimpleAtoi(number, &param.value) ||
      (param.is_bound && param.value < 1)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "error: the param `", name,
        "` must be an integer such as `256` or a bound such as `<=256`, not `",
        text, "`"));
  }
  if (!params_.emplace(name, param).second) {
    return absl::InvalidArgumentError(
        absl::StrCat("error: the param `", name, "` is given twice"));
  }
  unused_params_.insert(name);
  return absl::OkStatus();
}

absl::Status Bindings::AddWeights(const std::string& path,
                                  std::string_view bytes) {
  ABSL_ASSIGN_OR_RETURN(const auto arrays, ParseWeights(path, bytes));
  for (const auto& [name, values] : arrays) {
    const auto [it, is_new] = weights_.emplace(name, Weight{values, path});
    if (is_new) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        path, ": error: `", name, "` is also in ", it->second.path));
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
  unused_files_.erase(it->second.path);
  return it->second;
}

absl::Status Bindings::CheckAllUsed() const {
  if (!unused_params_.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("error: no source has a param or a symbolic size called `",
                     *unused_params_.begin(), "`"));
  }
  if (unused_files_.empty()) return absl::OkStatus();
  const std::string& path = *unused_files_.begin();
  const auto example = std::ranges::find_if(
      weights_, [&](const auto& entry) { return entry.second.path == path; });
  return absl::InvalidArgumentError(absl::StrCat(
      path,
      ": error: no constant takes its values from this file, which holds ",
      example == weights_.end() ? "nothing" : "`" + example->first + "`"));
}

}  // namespace kiln
