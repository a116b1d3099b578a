// The text form of lowered loops.

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "ir/loops.h"
#include "ir/sizes.h"

namespace kiln {
namespace {

std::string Declare(const Buffer& buffer) {
  return absl::StrCat(buffer.name, ": ", Name(buffer.type), "[",
                      buffer.elements, "]");
}

void Print(const Stmt& stmt, int depth, std::string& out) {
  constexpr auto kMemories = std::to_array<std::string_view>(
      {"global", "scratch", "register", "shared"});
  const auto line = [&](const auto&... parts) {
    out.append(2 * static_cast<size_t>(depth), ' ');
    absl::StrAppend(&out, parts..., "\n");
  };
  const auto scope = [&](const auto&... parts) {
    line(parts..., " {");
    Print(stmt->body[0], depth + 1, out);
    if (stmt->kind == StmtKind::kIf && !IsEmpty(stmt->body[1])) {
      line("} else {");
      Print(stmt->body[1], depth + 1, out);
    }
    line("}");
  };
  switch (stmt->kind) {
    case StmtKind::kBlock:
      for (const Stmt& inner : stmt->body) Print(inner, depth, out);
      return;
    case StmtKind::kFor:
      return scope(Name(stmt->loop), " ", stmt->var.name(), " < ",
                   ToString(stmt->value));
    case StmtKind::kLet:
      line("let ", stmt->var.name(), " = ", ToString(stmt->value));
      return Print(stmt->body[0], depth, out);
    case StmtKind::kIf:
      return scope("if ", ToString(stmt->value));
    case StmtKind::kStore:
      return line(ToString(Load(stmt->access)), " = ", ToString(stmt->value));
    case StmtKind::kAllocate:
      line(kMemories[static_cast<size_t>(stmt->buffer.memory)], " ",
           Declare(stmt->buffer));
      return Print(stmt->body[0], depth, out);
    case StmtKind::kEvaluate:
      return line(ToString(stmt->value));
    case StmtKind::kPrefetch:
      return line("prefetch ", ToString(Load(stmt->access)));
    case StmtKind::kBarrier:
      return line("barrier");
  }
}

}  // namespace

std::string ToString(const Stmt& stmt) {
  std::string text;
  Print(stmt, 0, text);
  return text;
}

std::string ToString(const Kernel& kernel) {
  constexpr auto kRoles = std::to_array<std::string_view>(
      {"input", "output", "const", "temporary"});
  std::string text = Declarations(kernel.sizes);
  for (const KernelArgument& argument : kernel.arguments) {
    absl::StrAppend(&text, kRoles[static_cast<size_t>(argument.role)], " ",
                    Declare(argument.buffer), "\n");
  }
  return text + ToString(kernel.body);
}

}  // namespace kiln
