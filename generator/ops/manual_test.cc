// Checks the generated parts of the manual. To write them:
//
//   ./bazelw run //generator/ops:manual_test

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "generator/files/files.h"
#include "generator/frontend/onnx/converters.h"
#include "generator/ops/registry.h"
#include "gtest/gtest.h"
#include "re2/re2.h"

namespace kiln {
namespace {

constexpr std::string_view kMarker =
    "<!-- `./bazelw run //generator/ops:manual_test` writes the rest. -->\n";

void ExpectEndsWith(const std::string& page, const std::string& generated) {
  const std::string text = ReadFile(page).value();
  const size_t marker = text.find(kMarker);
  ASSERT_NE(marker, std::string::npos);
  const std::string wanted =
      absl::StrCat(text.substr(0, marker), kMarker, generated);
  if (const char* checkout = std::getenv("BUILD_WORKSPACE_DIRECTORY")) {
    EXPECT_TRUE(WriteFiles({{absl::StrCat(checkout, "/", page), wanted}}).ok());
  } else {
    EXPECT_EQ(text, wanted) << kMarker;
  }
}

TEST(Manual, ListsEveryOp) {
  std::string tables;
  for (const OpFamily& family : OpFamilies()) {
    absl::StrAppend(&tables, "\n## ", family.title,
                    "\n\n| Op | Result |\n|---|---|\n");
    for (const OpDef& op : family.ops) {
      std::string signature(op.signature);
      RE2::GlobalReplace(&signature, "\\|\\w+", "");
      absl::StrAppend(&tables, "| `", op.name, "(", signature, ")` | ", op.doc);
      if (!op.aliases.empty()) {
        absl::StrAppend(&tables, " Also called `",
                        absl::StrJoin(op.aliases, "`, `"), "`.");
      }
      tables += " |\n";
    }
  }
  ExpectEndsWith("docs/ops.md", tables);
}

TEST(Manual, ListsEveryOnnxOp) {
  constexpr size_t kWidth = 120;
  std::vector<std::string> lines = {""};
  for (const auto& [name, converter] : AllConverters()) {
    if (lines.back().size() + name.size() + 3 > kWidth) lines.emplace_back();
    absl::StrAppend(&lines.back(), lines.back().empty() ? "`" : " `", name,
                    "`");
  }
  ExpectEndsWith("docs/onnx.md",
                 absl::StrCat("\n", absl::StrJoin(lines, "\n"), "\n"));
}

}  // namespace
}  // namespace kiln
