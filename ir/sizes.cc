#include "ir/sizes.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/expr.h"
#include "ir/visit.h"

namespace kiln {

std::string ToString(const SizeRange& range) {
  std::string text = absl::StrCat("<= ", range.bound);
  if (range.least > 0) absl::StrAppend(&text, " min ", range.least);
  if (!range.typical.empty()) {
    absl::StrAppend(&text, " typical ", absl::StrJoin(range.typical, ", "));
  }
  return text;
}

Expr Size(std::string name, const SizeRange& range) {
  ExprNode node = {
      .op = Op::kSize, .name = std::move(name), .integer = range.bound};
  if (range.least > 0 || !range.typical.empty()) {
    node.integers = range.typical;
    node.integers.insert(node.integers.begin(), range.least);
  }
  return Expr(std::move(node));
}

SizeRange RangeOf(Expr size) {
  SizeRange range = {size.bounds().min, size.bounds().max};
  if (size.Is(Op::kSize) && !size.integers().empty()) {
    range.typical.assign(size.integers().begin() + 1, size.integers().end());
  }
  return range;
}

std::string Declarations(const std::vector<Expr>& sizes) {
  std::string text;
  for (const Expr size : sizes) {
    absl::StrAppend(&text, "size ", size.name(), " ", ToString(RangeOf(size)),
                    "\n");
  }
  return text;
}

std::vector<Substitution> TypicalSettings(const std::vector<Expr>& sizes) {
  size_t count = 1;
  for (const Expr size : sizes) {
    count = std::max(count, RangeOf(size).typical.size());
  }
  std::vector<Substitution> settings(count);
  for (const Expr size : sizes) {
    SizeRange range = RangeOf(size);
    if (range.typical.empty()) range.typical = {range.bound};
    for (size_t i = 0; i < count; ++i) {
      settings[i].emplace_back(
          size, Index(range.typical[i * range.typical.size() / count]));
    }
  }
  return settings;
}

}  // namespace kiln
