#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "generator/cli/test_fixture.h"
#include "gtest/gtest.h"
#include "re2/re2.h"

namespace kiln {
namespace {

class Report : public KilnTest {
 protected:
  std::string Page(const std::string& flags) const {
    Kiln("report k.kiln --out=r.html " + flags);
    return Read("r.html");
  }
};

// A word for each row of the graph: its source, after a `>` for each edge that
// arrives there.
std::string GraphOf(std::string_view page) {
  std::string rows;
  std::string path;
  std::string source;
  while (RE2::FindAndConsume(
      &page,
      R"re(<summary class="row"><svg[^>]*><path class="edge" d="([^"]*)"/><circle class="(\w+)")re",
      &path, &source)) {
    RE2::GlobalReplace(&path, "[^Q]", "");
    absl::StrAppend(&rows, rows.empty() ? "" : " ",
                    std::string(path.size(), '>'), source);
  }
  return rows;
}

TEST_F(Report, SaysWhereEachScheduleCameFrom) {
  Write("k.kiln", kScale);
  std::string page = Page("--seconds=0");
  EXPECT_TRUE(Has(page, "no fixed schedule matches it"));
  EXPECT_TRUE(Has(page, "1 of 1 task"));
  EXPECT_TRUE(Has(page, "<code>kiln tune k.kiln --target="));
  EXPECT_TRUE(Has(page, "<b>not timed</b>--seconds is 0"));
  EXPECT_FALSE(RE2::PartialMatch(page, "<script|<link|src=|url\\("));

  Write("<u>.schedule", "schedule \"scale/y\" {\n  vectorize(y.j)\n}\n");
  page = Page("--seconds=0 --schedules='<u>.schedule'");
  EXPECT_TRUE(Has(page, "&lt;u&gt;.schedule:1:1 matches it"));
  EXPECT_FALSE(Has(page, "<u>"));
  EXPECT_TRUE(Has(page, "vectorize(y.j)"));
  EXPECT_TRUE(Has(page, "0 of 1 task"));

  Kiln(
      "db add k.kiln --schedules='<u>.schedule' --database=d "
      "--target=x86-64-v4");
  EXPECT_TRUE(
      Has(Page("--seconds=0 --database=d --target=x86-64-v4+vnni"),
          "The record at d:1 has its key, for the base target x86-64-v4"));
}

TEST_F(Report, FollowsTensorsThroughExternsReshapesAndCopies) {
  Write("k.kiln", R"(
extern top(x: f32[4, 8]) -> (y: f32[32]) = "my_top"
func f(x: f32[32]) -> (z, same) {
  a = exp(x)
  z = top(reshape(a, [4, 8])) + a
  same = z
})");
  const std::string page = Page("");
  EXPECT_EQ(GraphOf(page), "default >extern >>default >copy");
  EXPECT_TRUE(Has(page, "a result of my_top: 128 B"));
  EXPECT_TRUE(Has(page, "it calls `my_top`"));
}

TEST_F(Report, PlotsWhatItTimed) {
  Write("k.kiln", R"(
func f(x: f32[2, 64], a: f32[64, 64]) -> (y, z) {
  y = relu(x @ a)
  z = sort(y @ a) @ a @ a @ a
}
func empty(x: f32[0, 4], w: f32[4, 4]) -> (y) { y = x @ w })");
  const std::string page = Page("--seconds=0.01 --threads=1");
  EXPECT_TRUE(Has(page, "100% of the time"));
  EXPECT_TRUE(Has(page, R"(class="dot default")"));
  EXPECT_FALSE(RE2::PartialMatch(page, R"(\b(nan|inf)\b)"));
}

}  // namespace
}  // namespace kiln
