#include "generator/compile/sources.h"

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/files/files.h"
#include "generator/frontend/bindings.h"
#include "generator/frontend/onnx/import.h"
#include "generator/frontend/spec/spec.h"
#include "ir/graph.h"

namespace kiln {
namespace {

absl::StatusOr<std::vector<Function>> ReadSource(const std::string& path,
                                                 const Sources& sources,
                                                 Bindings& bindings) {
  if (path.ends_with(".kiln")) {
    ABSL_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
    return ReadSpec(path, text, bindings);
  }
  if (!path.ends_with(".onnx")) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, ": error: a source must be a .kiln spec or an .onnx model"));
  }
  std::set<std::string> used;
  ABSL_ASSIGN_OR_RETURN(
      Function function,
      ImportOnnx(path, {.params = sources.params, .used_params = &used}));
  for (const std::string& param : used) bindings.FindParam(param);
  return std::vector<Function>{std::move(function)};
}

}  // namespace

absl::StatusOr<std::vector<Function>> ReadSources(const Sources& sources) {
  Bindings bindings;
  for (const auto& [name, value] : sources.params) {
    ABSL_RETURN_IF_ERROR(bindings.AddParam(name, value));
  }
  for (const std::string& path : sources.weights) {
    ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
    ABSL_RETURN_IF_ERROR(bindings.AddWeights(path, bytes));
  }

  std::vector<Function> functions;
  std::map<std::string, std::string> places;
  for (const std::string& path : sources.paths) {
    ABSL_ASSIGN_OR_RETURN(std::vector<Function> found,
                          ReadSource(path, sources, bindings));
    for (Function& function : found) {
      if (function.where.empty()) function.where = path;
      const auto [it, added] = places.emplace(function.name, function.where);
      if (!added) {
        return absl::InvalidArgumentError(absl::StrCat(
            function.where, ": error: the library already has a function `",
            function.name, "`\n", it->second, ": note: it is defined here"));
      }
      functions.push_back(std::move(function));
    }
  }
  if (functions.empty()) {
    return absl::InvalidArgumentError(
        sources.paths.empty()
            ? "no sources were given; name a .kiln spec or an .onnx model"
            : absl::StrCat(sources.paths[0], ": error: it has no `func`"));
  }
  ABSL_RETURN_IF_ERROR(bindings.CheckAllUsed());
  return functions;
}

}  // namespace kiln
