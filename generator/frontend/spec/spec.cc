#include "generator/frontend/spec/spec.h"

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "generator/files/files.h"
#include "generator/frontend/lexer.h"
#include "generator/frontend/onnx/import.h"
#include "generator/frontend/spec/elaborator.h"
#include "generator/frontend/spec/parser.h"
#include "ir/sizes.h"

namespace kiln {
namespace {

using spec::Declaration;
using spec::Module;
using spec::Syntax;
using enum Declaration::Kind;

constexpr size_t kMaxImportDepth = 64;

absl::Status Error(const Syntax& at, const std::string& message) {
  return at.location.module->lexer.Error(at.location, message);
}

// Parses files and whatever they import, each once.
class Loader {
 public:
  explicit Loader(Bindings& bindings) : bindings_(bindings) {}

  absl::StatusOr<const Module*> Load(const std::filesystem::path& path,
                                     std::string_view text) {
    ABSL_ASSIGN_OR_RETURN(Lexer lexer, Lexer::Create(path.string(), text));
    Module& module =
        modules_.emplace(path.lexically_normal(), Module{std::move(lexer)})
            .first->second;
    ABSL_RETURN_IF_ERROR(spec::Parse(module));
    open_.push_back(&module);
    for (const Declaration& declaration : module.declarations) {
      if (declaration.name) {
        ABSL_RETURN_IF_ERROR(Show(declaration, declaration.name, module));
      } else {
        ABSL_ASSIGN_OR_RETURN(const auto target, Find(declaration, path));
        ABSL_RETURN_IF_ERROR(ImportSpec(declaration.value, target, module));
      }
    }
    for (Declaration& declaration : module.declarations) {
      if (declaration.kind != kImport || !declaration.name) continue;
      ABSL_ASSIGN_OR_RETURN(const auto target, Find(declaration, path));
      ABSL_RETURN_IF_ERROR(ImportModel(declaration, target, module));
    }
    open_.pop_back();
    return &module;
  }

 private:
  absl::StatusOr<std::filesystem::path> Find(
      const Declaration& import, const std::filesystem::path& importer) const {
    absl::StatusOr<std::filesystem::path> path =
        bindings_.FindImport(importer.parent_path(), import.value.text);
    if (path.ok()) return path;
    return Error(import.value, std::string(path.status().message()));
  }

  static absl::Status Show(const Declaration& declaration, const Syntax& at,
                           Module& module) {
    const std::string& name = declaration.name.text;
    const Declaration* known =
        module.visible.emplace(name, &declaration).first->second;
    if (known == &declaration) return absl::OkStatus();
    return Error(at, absl::StrCat("`", name, "` is already declared, at ",
                                  spec::Where(known->name)));
  }

  absl::Status ImportSpec(const Syntax& at, const std::filesystem::path& path,
                          Module& module) {
    const auto loaded = modules_.find(path);
    const Module* imported =
        loaded == modules_.end() ? nullptr : &loaded->second;
    if (std::ranges::count(open_, imported) > 0 ||
        open_.size() >= kMaxImportDepth) {
      return Error(at,
                   absl::StrCat("imports are circular, or nested more than ",
                                kMaxImportDepth, " deep"));
    }
    if (imported == nullptr) {
      const absl::StatusOr<std::string> text = ReadFile(path, kMaxSourceBytes);
      if (!text.ok()) return Unreadable(at, text.status());
      ABSL_ASSIGN_OR_RETURN(imported, Load(path, *text));
    }
    for (const Declaration& declaration : imported->declarations) {
      if (declaration.name) ABSL_RETURN_IF_ERROR(Show(declaration, at, module));
    }
    return absl::OkStatus();
  }

  absl::Status ImportModel(Declaration& import,
                           const std::filesystem::path& path,
                           const Module& module) {
    std::set<std::string> used;
    OnnxOptions options = {.used_params = &used,
                           .interface = {.inputs = import.cut_inputs,
                                         .outputs = import.cut_outputs},
                           .bindings = &bindings_};
    for (const auto& [name, param] : bindings_.params())
      options.params[name] = param.Text();
    for (const auto& [name, declaration] : module.visible) {
      if (declaration->kind != kParam) continue;
      ABSL_ASSIGN_OR_RETURN(
          const Value value,
          spec::Elaborator(bindings_, *declaration).RootValue());
      const Expr size = std::get<Expr>(value);
      options.params[name] =
          size.AsInt() ? ToString(size) : ToString(RangeOf(size));
    }
    absl::StatusOr<Function> model = ImportOnnx(path, options);
    if (!model.ok()) return Unreadable(import.value, model.status());
    for (const std::string& name : used) bindings_.FindParam(name);
    for (const Argument& input : model->inputs) {
      import.arguments.push_back(
          {{Syntax::Kind::kName, import.name.location, input.name}});
    }
    import.model = *std::move(model);
    return absl::OkStatus();
  }

  static absl::Status Unreadable(const Syntax& at, const absl::Status& cause) {
    return absl::InvalidArgumentError(absl::StrCat(
        Error(at, "this cannot be imported").message(), "\n", cause.message()));
  }

  Bindings& bindings_;
  std::map<std::filesystem::path, Module> modules_;
  std::vector<const Module*> open_;
};

}  // namespace

absl::StatusOr<std::vector<Function>> ReadSpec(std::string_view path,
                                               std::string_view text,
                                               Bindings& bindings) {
  Loader loader(bindings);
  ABSL_ASSIGN_OR_RETURN(const Module* module, loader.Load(path, text));
  std::vector<Function> functions;
  for (const Declaration& declaration : module->declarations) {
    if (declaration.kind == kFunc) {
      ABSL_ASSIGN_OR_RETURN(functions.emplace_back(),
                            spec::Elaborator(bindings, declaration).Build());
    } else if (declaration.kind == kParam || declaration.kind == kConst) {
      // A mistake in one is an error even if nothing uses it.
      ABSL_RETURN_IF_ERROR(
          spec::Elaborator(bindings, declaration).RootValue().status());
    }
  }
  return functions;
}

}  // namespace kiln
