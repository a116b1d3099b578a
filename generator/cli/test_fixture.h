#ifndef KILN_GENERATOR_CLI_TEST_FIXTURE_H_
#define KILN_GENERATOR_CLI_TEST_FIXTURE_H_

#include <sys/wait.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "generator/files/files.h"
#include "gtest/gtest.h"
#include "re2/re2.h"

namespace kiln {

inline constexpr char kScale[] = R"(
func scale(x: f32[12, 40]) -> (y) {
  y[i, j] = 2 * x[i, j]
})";

class Safetensors {
 public:
  template <typename T>
  void Add(const char* name, const char* type, const char* shape,
           const std::vector<T>& values) {
    const size_t start = data_.size();
    data_.append(reinterpret_cast<const char*>(values.data()),
                 values.size() * sizeof(T));
    entries_.push_back(absl::StrCat(
        "\"", name, R"(":{"dtype":")", type, R"(","shape":)", shape,
        R"(,"data_offsets":[)", start, ",", data_.size(), "]}"));
  }
  std::string Bytes() const {
    const std::string header = "{" + absl::StrJoin(entries_, ",") + "}";
    const uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) +
           header + data_;
  }

 private:
  std::vector<std::string> entries_;
  std::string data_;
};

// Runs the kiln binary in an empty folder of the test's own.
class KilnTest : public testing::Test {
 protected:
  KilnTest() { std::filesystem::create_directories(folder_); }

  void Write(const std::string& name, std::string_view text) const {
    ASSERT_TRUE(WriteFiles({{folder_ / name, std::string(text)}}).ok());
  }
  std::string Read(const std::string& name) const {
    return ReadFile(folder_ / name).value_or("no file " + name);
  }

  // Runs a shell script in which $KILN is the binary and $DATA the runfiles.
  // Returns its standard output; errors() has the rest.
  std::string Shell(const std::string& script, int expected_status = 0) const {
    Write("script", script);
    setenv("DATA", std::filesystem::current_path().c_str(), 1);
    setenv("FOLDER", folder_.c_str(), 1);
    const int status = std::system(  // NOLINT(bugprone-command-processor)
        R"(cd "$FOLDER" && KILN="$DATA/generator/kiln" sh script >stdout 2>stderr)");
    EXPECT_EQ(WEXITSTATUS(status), expected_status)
        << script << "\n"
        << Read("stdout") << errors();
    return Read("stdout");
  }
  std::string Kiln(const std::string& arguments) const {
    return Shell("exec \"$KILN\" " + arguments);
  }
  // Expects exit status 1, and returns the errors.
  std::string Refusal(const std::string& arguments) const {
    Shell("exec \"$KILN\" " + arguments, 1);
    return errors();
  }
  std::string errors() const { return Read("stderr"); }

  // Compiles to out/k.*, and returns each task's source from the manifest.
  std::string Sources(const std::string& arguments) const {
    Kiln("compile --name=k --out=out " + arguments);
    const std::string manifest = Read("out/k.json");
    std::string_view rest = manifest;
    std::string sources;
    for (std::string source;
         RE2::FindAndConsume(&rest, R"re("source": *"(\w+)")re", &source);) {
      absl::StrAppend(&sources, sources.empty() ? "" : " ", source);
    }
    return sources;
  }

 private:
  const std::filesystem::path folder_ =
      std::filesystem::path(testing::TempDir()) /
      testing::UnitTest::GetInstance()->current_test_info()->name();
};

inline testing::AssertionResult Has(const std::string& text,
                                    std::string_view part) {
  if (absl::StrContains(text, part)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no `" << part << "` in:\n" << text;
}

}  // namespace kiln

#endif  // KILN_GENERATOR_CLI_TEST_FIXTURE_H_
