#include "generator/emit/library.h"

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "generator/emit/identifiers.h"
#include "ir/graph.h"
#include "llvm/Support/xxhash.h"

namespace kiln {
namespace {

absl::Status CheckOptions(const LibraryOptions& options) {
  if (!options.c_prefix.empty() && !IsIdentifier(options.c_prefix + "_x")) {
    return absl::InvalidArgumentError(
        absl::StrCat("c_prefix `", absl::Utf8SafeCEscape(options.c_prefix),
                     "` cannot start a C identifier"));
  }
  if (options.cpp_namespace.empty()) return absl::OkStatus();
  for (const std::string_view part :
       absl::StrSplit(options.cpp_namespace, "::")) {
    if (!IsIdentifier(part)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "namespace `", absl::Utf8SafeCEscape(options.cpp_namespace),
          "` is not C++ identifiers joined by `::`"));
    }
  }
  return absl::OkStatus();
}

std::string Namespace(const LibraryOptions& options) {
  if (!options.cpp_namespace.empty()) return options.cpp_namespace;
  std::string name = ToIdentifier(options.name);
  if (name == "kiln" || name == "main" || name == "std") name += "_";
  return name;
}

// The label is hashed because spelling it as an identifier loses information:
// //a/b:k and //a_b:k would meet.
std::string UniqueName(const LibraryOptions& options) {
  const std::string identity =
      absl::StrCat(options.label, "\n", options.name, "\n",
                   options.cpp_namespace, "\n", options.c_prefix);
  return absl::StrCat("kiln_", ToWord(options.name), "_",
                      absl::Hex(llvm::xxh3_64bits(identity), absl::kZeroPad16));
}

std::vector<ArgumentInfo> Describe(std::span<const Argument> arguments) {
  std::vector<ArgumentInfo> described;
  for (const auto& [name, tensor] : arguments) {
    described.push_back({name, tensor.type, tensor.shape});
  }
  return described;
}

}  // namespace

absl::StatusOr<LibraryInfo> DescribeLibrary(
    const LibraryOptions& options, std::span<const Function> functions) {
  ABSL_RETURN_IF_ERROR(CheckOptions(options));
  LibraryInfo library;
  library.cpp_namespace = Namespace(options);
  library.unique_name = UniqueName(options);
  const std::string prefix =
      (options.c_prefix.empty() ? library.unique_name : options.c_prefix) + "_";
  const std::string load_symbol = prefix + "cuda_load";
  if (options.cuda) library.cuda_load_symbol = load_symbol;
  std::vector<std::string> taken_names = {"cuda"};
  std::vector<std::string> taken_symbols = {load_symbol};
  if (options.external_weights) {
    library.weights_layout = 0;
    library.weights_layout_macro = prefix + "weights_layout";
    if (options.cuda) library.cuda_upload_symbol = prefix + "cuda_upload";
    taken_names.emplace_back("Weights");
    taken_symbols.push_back(library.weights_layout_macro);
    taken_symbols.push_back(library.cuda_upload_symbol);
  }

  std::vector<std::string> names;
  std::vector<std::string> symbols;
  for (const Function& function : functions) {
    names.push_back(function.name);
    symbols.push_back(prefix + function.name);
  }
  const std::vector<std::string> identifiers = ToUniqueIdentifiers(
      names, taken_names, {{std::string_view("_workspace_bytes")}});
  std::vector<std::string_view> suffixes = {"_workspace_bytes", "_stack_bytes"};
  if (options.cuda) {
    suffixes.insert(suffixes.end(), {"_cuda", "_cuda_workspace_bytes"});
  }
  symbols = ToUniqueIdentifiers(symbols, taken_symbols, suffixes);

  for (size_t i = 0; i < functions.size(); ++i) {
    const Function& function = functions[i];
    FunctionInfo& info = library.functions.emplace_back();
    info.name = function.name;
    info.identifier = identifiers[i];
    info.sizes = function.sizes;
    info.inputs = Describe(function.inputs);
    info.outputs = Describe(function.outputs);
    for (const Update& update : function.updates) {
      info.inputs[update.input].inout = true;
    }
    if (options.cpu) info.cpu = {symbols[i]};
    if (options.cuda) info.cuda = {symbols[i] + "_cuda"};
  }
  return library;
}

}  // namespace kiln
