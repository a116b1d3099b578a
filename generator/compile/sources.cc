#include "generator/compile/sources.h"

#include <map>
#include <ranges>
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

bool Names(const std::string& model, const std::string& path) {
  return path == model || path.ends_with("/" + model);
}

absl::Status CheckInterfaces(const Sources& sources) {
  std::set<std::string> named;
  for (const std::string& model : std::views::keys(sources.interfaces)) {
    std::vector<std::string> paths = sources.paths;
    std::erase_if(paths, [&](const auto& path) { return !Names(model, path); });
    if (paths.size() == 1 && named.insert(paths[0]).second) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "an ONNX option names `", model, "`, which ",
        paths.empty()       ? "is not among the sources"
        : paths.size() == 1 ? "other options spell differently"
                            : "is the end of several sources' paths"));
  }
  return absl::OkStatus();
}

absl::Status AddWeights(const std::string& path, Bindings& bindings) {
  if (path.ends_with(".onnx")) {
    ABSL_ASSIGN_OR_RETURN(const auto arrays, ReadOnnxWeights(path));
    return bindings.AddWeights(path, arrays);
  }
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  return bindings.AddWeights(path, bytes);
}

absl::StatusOr<std::vector<Function>> ReadSource(const std::string& path,
                                                 const Sources& sources,
                                                 Bindings& bindings) {
  if (path.ends_with(".kiln")) {
    ABSL_ASSIGN_OR_RETURN(const std::string text,
                          ReadFile(path, kMaxSourceBytes));
    return ReadSpec(path, text, bindings);
  }
  if (!path.ends_with(".onnx")) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, ": error: a source must be a .kiln spec or an .onnx model"));
  }
  std::set<std::string> used;
  OnnxOptions options = {
      .params = sources.params, .used_params = &used, .bindings = &bindings};
  for (const auto& [model, interface] : sources.interfaces) {
    if (Names(model, path)) options.interface = interface;
  }
  ABSL_ASSIGN_OR_RETURN(Function function, ImportOnnx(path, options));
  for (const std::string& param : used) bindings.FindParam(param);
  return std::vector<Function>{std::move(function)};
}

}  // namespace

absl::StatusOr<std::vector<Function>> ReadSources(const Sources& sources) {
  ABSL_RETURN_IF_ERROR(CheckInterfaces(sources));
  Bindings::Options options = sources.options;
  options.imports.insert(options.imports.end(), sources.paths.begin(),
                         sources.paths.end());
  Bindings bindings(std::move(options));
  for (const auto& [name, value] : sources.params) {
    ABSL_RETURN_IF_ERROR(bindings.AddParam(name, value));
  }
  for (const std::string& path : sources.weights) {
    ABSL_RETURN_IF_ERROR(AddWeights(path, bindings));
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
