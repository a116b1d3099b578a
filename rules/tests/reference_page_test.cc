#include <fstream>
#include <iterator>
#include <string>
#include <string_view>

#include "gtest/gtest.h"
#include "re2/re2.h"

namespace kiln {
namespace {

std::string Contents(const char* path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

// The table that the signature and the docstring of the macro call for.
std::string AttributeTable(std::string_view source) {
  std::string table = "| Attribute | Default | Meaning |\n|---|---|---|\n";
  const std::string_view signature = source.substr(0, source.find("**kwargs"));
  std::string_view rest = source;
  std::string name;
  std::string meaning;
  while (RE2::FindAndConsume(&rest, R"(\n {6}(\w+): (.*))", &name, &meaning)) {
    std::string value;
    const bool has_default =
        RE2::PartialMatch(signature, "\n {8}" + name + " = (.*),", &value);
    table += "| `" + name + "` | " +
             (has_default ? "`" + value + "`" : "required") + " | " + meaning +
             " |\n";
  }
  return table + "\n";
}

TEST(ReferencePage, ListsTheAttributesAsTheDocstringDoes) {
  const std::string table = AttributeTable(Contents("rules/defs.bzl"));
  EXPECT_NE(Contents("docs/rule.md").find(table), std::string::npos)
      << "docs/rule.md should have this table:\n\n"
      << table;
}

}  // namespace
}  // namespace kiln
