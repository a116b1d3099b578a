#include "generator/run/cuda_checks.h"

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "generator/compile/compile.h"
#include "generator/compile/target.h"
#include "generator/quantize/quantize.h"
#include "generator/run/executable.h"
#include "gtest/gtest.h"
#include "ir/reference/compare.h"
#include "ir/reference/random_inputs.h"
#include "re2/re2.h"
#include "targets/cuda/ptx.h"
#include "targets/cuda/sm90_launch.h"
#include "targets/cuda/variant.h"

namespace kiln::cuda {

const Tools& TestTools() {
  static const Tools tools{std::getenv("PTXAS"), std::getenv("FATBINARY")};
  return tools;
}

Machine WithOneProcessor(std::string_view name) {
  Machine machine = *FindMachine(name);
  machine.processors = 1;
  return machine;
}

void ExpectRight(const Function& function, const Machine& machine,
                 bool evaluate) {
  SCOPED_TRACE(machine.name);
  const auto executable = Executable::Compile(
      function, Target(machine), {.evaluate = evaluate, .tools = TestTools()});
  ASSERT_EQ(executable.status(), absl::OkStatus());
  ASSERT_EQ(executable->native(), !evaluate);
  for (const int64_t size : {70, 33, 0}) {
    Substitution sizes;
    for (const Expr e : function.sizes) sizes.emplace_back(e, Index(size));
    const std::vector<Array> inputs = RandomInputs(function, sizes);
    const auto results = executable->Run(inputs, sizes);
    ASSERT_EQ(results.status(), absl::OkStatus());
    EXPECT_EQ(
        CheckFunction(Legalize(function).value(), inputs, *results, sizes),
        absl::OkStatus());
    if (sizes.empty()) break;
  }
}

void ExpectCode(const Function& function, const Machine& machine,
                const std::vector<std::string>& words) {
  SCOPED_TRACE(machine.name);
  const auto program = Compile(function, Target(machine));
  ASSERT_EQ(program.status(), absl::OkStatus());
  const Variant variant{machine, {*program}};
  const std::string ptx = GeneratePtx(variant).value();
  for (std::string_view word : words) {
    if (absl::ConsumePrefix(&word, "launches=")) {
      EXPECT_EQ(std::to_string(EntriesOf(variant).size()), word);
    } else {
      const bool wanted = !absl::ConsumePrefix(&word, "!");
      EXPECT_EQ(absl::StrContains(ptx, word), wanted) << word;
    }
  }
  const auto cubin = Assemble(ptx, machine, TestTools());
  ASSERT_EQ(cubin.status(), absl::OkStatus());
  EXPECT_FALSE(
      RE2::PartialMatch(cubin->report, R"([1-9]\d* bytes (spill|stack))"))
      << cubin->report;
  // With fewer, setmaxnreg would wait for ever.
  for (const Entry& entry : EntriesOf(variant)) {
    const int64_t needed = RegistersAtLaunch(entry.body);
    if (needed == 0) continue;
    int64_t used = 0;
    RE2::PartialMatch(cubin->report, "(?s)'" + entry.name + R"('.*?Used (\d+))",
                      &used);
    EXPECT_EQ(used, needed) << entry.name;
  }
}

}  // namespace kiln::cuda
