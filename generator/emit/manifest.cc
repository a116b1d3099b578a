#include "generator/emit/manifest.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "generator/emit/library.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/sizes.h"
#include "nlohmann/json.hpp"

namespace kiln {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kManifestVersion = 1;

template <typename Item>
Json List(const std::vector<Item>& items, Json (*describe)(const Item&)) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(describe(item));
  return list;
}

Json ExtentJson(const Expr& extent) {
  if (const std::optional<int64_t> fixed = extent.AsInt()) return *fixed;
  return ToString(extent);
}

Json SizeJson(const Expr& size) {
  const SizeRange range = RangeOf(size);
  Json json = {{"name", size.name()}, {"bound", range.bound}};
  if (range.least > 0) json["min"] = range.least;
  if (!range.typical.empty()) json["typical"] = range.typical;
  return json;
}

Json ArgumentJson(const ArgumentInfo& argument) {
  Json json = {{"name", argument.name},
               {"dtype", Name(argument.type)},
               {"shape", List(argument.shape, ExtentJson)}};
  if (argument.inout) json["inout"] = true;
  return json;
}

Json TaskJson(const TaskInfo& task) {
  Json json = {{"name", task.name},
               {"key", task.key},
               {"target", task.target},
               {"source", task.source}};
  if (!task.note.empty()) json["note"] = task.note;
  return json;
}

Json FunctionJson(const FunctionInfo& function) {
  Json json = {{"name", function.name}, {"identifier", function.identifier}};
  if (function.cpu) {
    json["symbol"] = function.cpu->symbol;
    json["workspace_bytes"] = function.cpu->workspace_bytes;
    json["stack_bytes"] = function.cpu->stack_bytes;
  }
  if (function.cuda) {
    json["cuda_symbol"] = function.cuda->symbol;
    json["cuda_workspace_bytes"] = function.cuda->workspace_bytes;
  }
  json["inputs"] = List(function.inputs, ArgumentJson);
  json["outputs"] = List(function.outputs, ArgumentJson);
  json["sizes"] = List(function.sizes, SizeJson);
  json["tasks"] = List(function.tasks, TaskJson);
  return json;
}

}  // namespace

std::string EmitManifest(const LibraryInfo& library) {
  Json json = {{"version", kManifestVersion},
               {"namespace", library.cpp_namespace}};
  if (!library.cuda_load_symbol.empty()) {
    json["cuda_load_symbol"] = library.cuda_load_symbol;
  }
  if (library.weights_layout) {
    json["weights_layout"] =
        absl::StrCat(absl::Hex(*library.weights_layout, absl::kZeroPad16));
  }
  if (!library.cuda_upload_symbol.empty()) {
    json["cuda_upload_symbol"] = library.cuda_upload_symbol;
  }
  json["functions"] = List(library.functions, FunctionJson);
  return json.dump(/*indent=*/1, ' ', /*ensure_ascii=*/false,
                   Json::error_handler_t::replace) +
         "\n";
}

std::optional<uint64_t> WeightsLayoutIn(std::string_view manifest) {
  const Json json = Json::parse(manifest, nullptr, /*allow_exceptions=*/false);
  const auto text = json.find("weights_layout");
  uint64_t layout = 0;
  if (text == json.end() || !text->is_string() ||
      !absl::SimpleHexAtoi(text->get<std::string>(), &layout)) {
    return std::nullopt;
  }
  return layout;
}

}  // namespace kiln
