// Runs the cases as machine code on this CPU, and in the evaluator for a GPU.

#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "generator/compile/target.h"
#include "generator/run/executable.h"
#include "gtest/gtest.h"
#include "testdata/cases/cases.h"

namespace kiln {
namespace {

class Compiled : public testing::TestWithParam<Case> {
 protected:
  static absl::Status Check(const Target& target) {
    return GetParam().CheckValues(
        [&](const Function& function, const std::vector<Array>& inputs,
            const Substitution& sizes) -> absl::StatusOr<std::vector<Array>> {
          ABSL_ASSIGN_OR_RETURN(
              const Executable executable,
              Executable::Compile(function, target,
                                  {.evaluate = target.gpu()}));
          return executable.Run(inputs, sizes);
        });
  }
};

TEST_P(Compiled, OnTheCpu) {
  EXPECT_EQ(Check(Target::Host()), absl::OkStatus());
}

TEST_P(Compiled, ForAGpu) {
  EXPECT_EQ(Check(Target::Parse("sm_80").value()), absl::OkStatus());
}

INSTANTIATE_TEST_SUITE_P(Cases, Compiled,
                         testing::ValuesIn(ReadCases({"values", "language",
                                                      "passes"})),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace kiln
