#include "generator/emit/header.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "generator/emit/identifiers.h"
#include "generator/emit/library.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/sizes.h"
#include "ir/stage.h"

namespace kiln {
namespace {

// Users' text reaches the header in two ways only: as an identifier, or through
// Escape. Its result is printable ASCII with no trigraph, that neither opens
// nor closes a comment, and means the same in a string literal.
std::string Escape(std::string_view text) {
  return absl::StrReplaceAll(
      absl::CEscape(text),
      {{"??", "\\?\\?"}, {"*/", "\\052/"}, {"/*", "\\057\\052"}});
}

std::string Literal(std::string_view text) {
  return absl::StrCat("\"", Escape(text), "\"");
}

std::string TypeText(const ArgumentInfo& argument) {
  return TypeString({argument.name, argument.type, argument.shape});
}

std::string CppType(DType type) {
  if (type == DType::kBool) return "bool";
  if (type == DType::kF32) return "float";
  if (type == DType::kF64) return "double";
  if (IsHalf(type)) return absl::StrCat("::kiln::", Name(type));
  return absl::StrCat(IsUnsigned(type) ? "::std::uint" : "::std::int",
                      8 * ByteSize(type), "_t");
}

// A comment that lists what the entry points expect in `buffers`.
std::string BuffersComment(const FunctionInfo& function, bool weights) {
  std::string text = absl::StrCat("/* `", Escape(function.name), "` takes:\n");
  int index = 0;
  const auto add = [&](std::string_view role, const std::string& description) {
    absl::StrAppend(&text, " *   buffers[", index++, "]  ", role, "  ",
                    Escape(description), "\n");
  };
  if (weights) add("in   ", "the weights");
  for (const ArgumentInfo& input : function.inputs) {
    add(input.inout ? "inout" : "in   ", input.name + ": " + TypeText(input));
  }
  for (const ArgumentInfo& output : function.outputs) {
    add("out  ", output.name + ": " + TypeText(output));
  }
  for (const Expr size : function.sizes) {
    add("size ",
        absl::StrCat(size.name(), ": int64_t ", ToString(RangeOf(size))));
  }
  return text + " */\n";
}

std::string CDeclaration(const std::optional<EntryPoint>& entry,
                         std::string_view context_type) {
  if (!entry) return "";
  std::string text = absl::Substitute(
      "int $0(\n    void* const* buffers, void* workspace, const $1* "
      "context);\n"
      "#define $0_workspace_bytes $2\n",
      entry->symbol, context_type, entry->workspace_bytes);
  if (entry->stack_bytes == 0) return text;
  return absl::Substitute("$0#define $1_stack_bytes $2\n", text, entry->symbol,
                          entry->stack_bytes);
}

enum class Device : uint8_t { kCpu, kCuda };

// Writes the C++ function that checks views and calls an entry point.
class Wrapper {
 public:
  // With `weights`, it takes those first.
  Wrapper(const FunctionInfo& function, bool weights)
      : function_(function), weights_(weights) {
    for (const ArgumentInfo& input : function.inputs) {
      views_.push_back({&input, input.inout});
    }
    for (const ArgumentInfo& output : function.outputs) {
      views_.push_back({&output, true});
    }
    NameVariables();
  }

  std::string Text(Device device, const EntryPoint& entry) const {
    const bool cpu = device == Device::kCpu;
    const std::string workspace = function_.identifier + "_workspace_bytes";
    std::vector<std::string> buffers;
    if (weights_) buffers.emplace_back("weights.data()");
    std::vector<std::string> operands = {
        "::" + entry.symbol, "buffers", workspace,
        cpu ? (function_.parallel ? "true" : "false") : "stream", "options"};
    for (const View& view : views_) {
      buffers.push_back(view.variable + ".data()");
      operands.push_back(view.variable);
    }
    for (const Expr size : function_.sizes) {
      buffers.push_back("&" + size_variables_.at(size));
    }
    if (buffers.empty()) buffers.emplace_back("nullptr");
    return absl::Substitute(
        R"(
inline constexpr ::std::size_t $0 = $1;

inline ::kiln::Status $2(
    $3) {
$4$5  void* const buffers[] = {
      ::kiln::internal::Buffer($6)};
  return ::kiln::internal::$7(
      $8);
}
)",
        workspace, entry.workspace_bytes, function_.identifier,
        absl::StrJoin(Parameters(device), ",\n    "),
        CheckWeights() + BindSizes(), CheckShapes(),
        absl::StrJoin(buffers, "),\n      ::kiln::internal::Buffer("),
        cpu ? "Call" : "Launch", absl::StrJoin(operands, ", "));
  }

 private:
  struct View {
    const ArgumentInfo* argument;
    bool written;
    std::string variable = {};
  };

  void NameVariables() {
    std::vector<std::string> names;
    names.reserve(views_.size() + function_.sizes.size());
    for (const View& view : views_) names.push_back(view.argument->name);
    for (const Expr size : function_.sizes) names.push_back(size.name());
    // Callers never spell these, and a name in capitals may be their macro.
    for (std::string& name : names) absl::AsciiStrToLower(&name);
    std::vector<std::string> reserved = {
        "buffers", "options", "stream",
        function_.identifier + "_workspace_bytes"};
    if (weights_) reserved.emplace_back("weights");
    const std::vector<std::string> variables =
        ToUniqueIdentifiers(names, reserved);
    auto variable = variables.begin();
    for (View& view : views_) view.variable = *variable++;
    for (const Expr size : function_.sizes) size_variables_[size] = *variable++;
  }

  // The extents of the views that are exactly `size`.
  std::vector<std::string> Sources(Expr size) const {
    std::vector<std::string> sources;
    for (const View& view : views_) {
      for (size_t axis = 0; axis < view.argument->shape.size(); ++axis) {
        if (view.argument->shape[axis] != size) continue;
        sources.push_back(absl::StrCat(view.variable, ".shape()[", axis, "]"));
      }
    }
    return sources;
  }

  std::vector<std::string> Parameters(Device device) const {
    std::vector<std::string> parameters;
    if (weights_) parameters.emplace_back("const Weights& weights");
    for (const View& view : views_) {
      std::string type = absl::StrCat(
          device == Device::kCpu ? "::kiln::View<" : "::kiln::DeviceView<",
          view.written ? "" : "const ", CppType(view.argument->type));
      for (const Expr extent : view.argument->shape) {
        absl::StrAppend(&type, ", ",
                        extent.AsInt() ? Code(extent) : "::kiln::kDynamic");
      }
      parameters.push_back(absl::StrCat(type, "> ", view.variable));
    }
    for (const Expr size : function_.sizes) {
      if (!Sources(size).empty()) continue;
      parameters.push_back("::std::int64_t " + size_variables_.at(size));
    }
    if (device == Device::kCpu) {
      parameters.emplace_back("const ::kiln::Options& options = {}");
    } else {
      parameters.emplace_back("void* stream");
      parameters.emplace_back("const ::kiln::CudaOptions& options = {}");
    }
    return parameters;
  }

  std::string CheckWeights() const {
    return weights_ ? "  if (weights.data() == nullptr) {\n"
                      "    return ::kiln::Status(KILN_WEIGHTS_NOT_LOADED);\n"
                      "  }\n"
                    : "";
  }

  // Sizes are in range before any extent is computed, so none overflows.
  std::string BindSizes() const {
    std::string text;
    for (const Expr size : function_.sizes) {
      const std::string& variable = size_variables_.at(size);
      const std::vector<std::string> sources = Sources(size);
      if (!sources.empty()) {
        absl::SubstituteAndAppend(
            &text,
            "  const ::std::int64_t $0 = ::kiln::internal::FirstKnown({$1});\n",
            variable, absl::StrJoin(sources, ", "));
      }
      absl::SubstituteAndAppend(
          &text,
          "  if ($0 < $3 || $0 > $1) {\n"
          "    return ::kiln::Status(KILN_BAD_RUNTIME_SIZE, $2);\n  }\n",
          variable, size.integer(),
          Literal(absl::StrCat(
              function_.name, ": `", size.name(), "` must be ",
              sources.empty() ? "" : "stated by an argument's shape, and ",
              "between ", size.bounds().min, " and ", size.integer())),
          size.bounds().min);
    }
    return text;
  }

  std::string CheckShapes() const {
    std::string text;
    for (const View& view : views_) {
      absl::SubstituteAndAppend(
          &text,
          "  if (!$0.Fits({$1})) {\n"
          "    return ::kiln::internal::Misfit($0, $2);\n  }\n",
          view.variable, Code(view.argument->shape, ", "),
          Literal(absl::StrCat(function_.name, ": `", view.argument->name,
                               "` is not the size of ",
                               TypeText(*view.argument))));
    }
    return text;
  }

  std::string Code(std::span<const Expr> operands,
                   std::string_view separator) const {
    return absl::StrJoin(operands, separator,
                         [this](std::string* out, Expr e) { *out += Code(e); });
  }

  // An extent as a C++ expression over the sizes' variables.
  std::string Code(Expr e) const {
    if (const std::optional<int64_t> fixed = e.AsInt()) {
      return absl::StrCat(*fixed);
    }
    const auto infix = [&](std::string_view op) {
      return absl::StrCat("(", Code(e.args(), op), ")");
    };
    const auto call = [&](std::string_view name) {
      return absl::StrCat("::kiln::internal::", name, infix(", "));
    };
    switch (e.op()) {
      case Op::kSize:
        return size_variables_.at(e);
      case Op::kSum: {
        std::string sum = absl::StrCat("(", e.integer());
        for (size_t i = 0; i < e.args().size(); ++i) {
          absl::StrAppend(&sum, " + ", e.integers()[i], " * ", Code(e.arg(i)));
        }
        return sum + ")";
      }
      case Op::kMul:
        return infix(" * ");
      case Op::kFloorDiv:
        return call("FloorDiv");
      case Op::kMod:
        return call("Mod");
      case Op::kMin:
        return call("Min");
      case Op::kMax:
        return call("Max");
      case Op::kEq:
        return infix(" == ");
      case Op::kLt:
        return infix(" < ");
      case Op::kLe:
        return infix(" <= ");
      case Op::kAnd:
        return infix(" && ");
      case Op::kOr:
        return infix(" || ");
      case Op::kNot:
        return absl::StrCat("(!", Code(e.arg(0)), ")");
      case Op::kSelect:
        return absl::Substitute("($0 ? $1 : $2)", Code(e.arg(0)),
                                Code(e.arg(1)), Code(e.arg(2)));
      default:
        LOG(FATAL) << "not an extent: " << ToString(e);
    }
  }

  const FunctionInfo& function_;
  bool weights_;
  std::vector<View> views_;
  absl::flat_hash_map<Expr, std::string> size_variables_;
};

// What C sees: the library's own functions and macros, then each function's.
std::string CDeclarations(const LibraryInfo& library) {
  std::string text;
  if (!library.cuda_load_symbol.empty()) {
    text = absl::StrCat(
        "\n/* Loads code and constants into the current CUDA context. */\nint ",
        library.cuda_load_symbol, "(void);\n");
  }
  if (library.weights_layout) {
    absl::SubstituteAndAppend(
        &text, "\n/* For kiln_weights_open. */\n#define $0 UINT64_C(0x$1)\n",
        library.weights_layout_macro,
        absl::Hex(*library.weights_layout, absl::kZeroPad16));
  }
  if (!library.cuda_upload_symbol.empty()) {
    absl::SubstituteAndAppend(
        &text,
        "\n/* Copies weights to the current CUDA context, until "
        "kiln_cuda_free_weights. */\n"
        "int $0(const kiln_weights* weights, void** device);\n",
        library.cuda_upload_symbol);
  }
  for (const FunctionInfo& function : library.functions) {
    absl::StrAppend(
        &text, "\n",
        BuffersComment(function, library.weights_layout.has_value()),
        CDeclaration(function.cpu, "kiln_context"),
        CDeclaration(function.cuda, "kiln_cuda_context"));
  }
  return text;
}

std::string CpuWrappers(const LibraryInfo& library) {
  const bool weights = library.weights_layout.has_value();
  std::string text;
  if (weights) {
    text = absl::Substitute("\nusing Weights = ::kiln::Weights<$0>;\n",
                            library.weights_layout_macro);
  }
  for (const FunctionInfo& function : library.functions) {
    if (!function.cpu) continue;
    text += Wrapper(function, weights).Text(Device::kCpu, *function.cpu);
  }
  return text;
}

std::string CudaWrappers(const LibraryInfo& library) {
  if (library.cuda_load_symbol.empty()) return "";
  const bool weights = library.weights_layout.has_value();
  std::string text = absl::Substitute(
      "\ninline ::kiln::Status load() { return ::kiln::Status(::$0()); }\n",
      library.cuda_load_symbol);
  if (weights) {
    absl::SubstituteAndAppend(
        &text, "\nusing Weights = ::kiln::DeviceWeights<$0, ::$1>;\n",
        library.weights_layout_macro, library.cuda_upload_symbol);
  }
  for (const FunctionInfo& function : library.functions) {
    if (!function.cuda) continue;
    text += Wrapper(function, weights).Text(Device::kCuda, *function.cuda);
  }
  return text;
}

}  // namespace

std::string EmitHeader(const LibraryInfo& library) {
  // The inline namespace keeps the linker from merging the wrappers of two
  // libraries that chose the same names.
  const auto in_namespace = [&](std::string_view inner, std::string_view body) {
    if (body.empty()) return std::string();
    return absl::Substitute(
        "\nnamespace $0$1 {\ninline namespace $2 {\n$3\n"
        "} /* namespace $2 */\n} /* namespace $0$1 */\n",
        library.cpp_namespace, inner, library.unique_name, body);
  };
  return absl::Substitute(
      R"(/* Generated by kiln. Do not edit. */
#ifndef $0_H_
#define $0_H_

#include "runtime/kiln_abi.h"

#ifdef __cplusplus
extern "C" {
#endif
$1
#ifdef __cplusplus
} /* extern "C" */

#include "runtime/kiln_call.h"
$4$2$3
#endif /* __cplusplus */
#endif /* $0_H_ */
)",
      absl::AsciiStrToUpper(library.unique_name), CDeclarations(library),
      in_namespace("", CpuWrappers(library)),
      in_namespace("::cuda", CudaWrappers(library)),
      library.weights_layout ? "#include \"runtime/kiln_weights.h\"\n" : "");
}

}  // namespace kiln
