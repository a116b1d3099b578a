#include "generator/frontend/spec/spec.h"

#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "generator/frontend/lexer.h"
#include "generator/frontend/spec/elaborator.h"
#include "generator/frontend/spec/parser.h"

namespace kiln {

absl::StatusOr<std::vector<Function>> ReadSpec(std::string_view path,
                                               std::string_view text,
                                               Bindings& bindings) {
  using enum spec::Declaration::Kind;
  ABSL_ASSIGN_OR_RETURN(Lexer lexer, Lexer::Create(path, text));
  ABSL_ASSIGN_OR_RETURN(const auto declarations, spec::Parse(lexer));
  spec::Module module = {lexer, bindings, {}};
  for (const spec::Declaration& declaration : declarations) {
    const spec::Syntax& name = declaration.name;
    const auto [it, is_new] =
        module.declarations.emplace(name.text, &declaration);
    if (is_new) continue;
    return lexer.Error(
        name.location,
        absl::StrCat("`", name.text, "` is already declared on line ",
                     it->second->name.location.line));
  }
  std::vector<Function> functions;
  for (const spec::Declaration& declaration : declarations) {
    if (declaration.kind == kFunc) {
      ABSL_ASSIGN_OR_RETURN(functions.emplace_back(),
                            spec::Elaborator(module, declaration).Build());
    } else if (declaration.kind == kParam || declaration.kind == kConst) {
      ABSL_RETURN_IF_ERROR(spec::Elaborator(module, declaration).CheckGlobal());
    }
  }
  return functions;
}

}  // namespace kiln
