#include "conformance/case.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/frontend/onnx/import.h"
#include "generator/frontend/onnx/tensor_data.h"
#include "generator/quantize/quantize.h"
#include "generator/run/executable.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/reference/compare.h"
#include "ir/reference/evaluate.h"
#include "ir/verify.h"
#include "ir/visit.h"

namespace kiln::conformance {
namespace {

namespace fs = std::filesystem;
using Arrays = std::vector<Array>;

absl::StatusOr<Arrays> ReadArrays(const fs::path& data, std::string_view stem) {
  Arrays arrays;
  while (true) {
    const fs::path path = data / absl::StrCat(stem, "_", arrays.size(), ".pb");
    if (!fs::exists(path)) return arrays;
    ABSL_ASSIGN_OR_RETURN(arrays.emplace_back(), ReadOnnxTensorFile(path),
                          _.SetPrepend() << path.filename().string() << " ");
  }
}

// Imports the model, binding the inputs that it needs at build time and moving
// them from `inputs` to `options`.
absl::StatusOr<Function> Import(const fs::path& model, Arrays& inputs,
                                OnnxOptions& options) {
  std::set<std::string> needed;
  std::vector<std::string> names;
  options.needed_inputs = &needed;
  options.input_names = &names;
  while (true) {
    names.clear();
    absl::StatusOr<Function> function = ImportOnnx(model, options);
    const size_t bound = options.constant_inputs.size();
    for (size_t i = 0; i < std::min(names.size(), inputs.size()); ++i) {
      if (needed.contains(names[i]) && inputs[i] && !function.ok()) {
        options.constant_inputs[names[i]] = std::exchange(inputs[i], {});
      }
    }
    if (options.constant_inputs.size() > bound) continue;
    std::erase_if(inputs, [](const Array& input) { return !input; });
    return function;
  }
}

Substitution SizesOf(const Function& function, const Arrays& inputs) {
  Substitution sizes;
  for (size_t i = 0; i < std::min(inputs.size(), function.inputs.size()); ++i) {
    const std::vector<Expr>& shape = function.inputs[i].tensor.shape;
    for (size_t d = 0; d < std::min(shape.size(), inputs[i].shape().size());
         ++d) {
      const std::pair size = {shape[d], Index(inputs[i].shape()[d])};
      if (shape[d].Is(Op::kSize) && std::ranges::count(sizes, size) == 0) {
        sizes.push_back(size);
      }
    }
  }
  return sizes;
}

bool IsWithin(double absolute, const Array& expected, const Array& actual) {
  if (expected.type() != actual.type() || expected.shape() != actual.shape()) {
    return false;
  }
  if (!IsFloat(expected.type())) {
    return std::ranges::equal(expected.bytes(), actual.bytes());
  }
  const double relative = expected.type() == DType::kBF16 ? 0x1p-6 : 1e-3;
  for (int64_t e = 0; e < expected.size(); ++e) {
    const double want = expected.Real(e);
    const double got = actual.Real(e);
    if (want == got || (std::isnan(want) && std::isnan(got))) continue;
    if (!std::isfinite(want) ||
        !(std::abs(got - want) <= absolute + relative * std::abs(want))) {
      return false;
    }
  }
  return true;
}

Outcome Judge(const Function& function, const Arrays& expected,
              const Arrays& actual, double slack) {
  if (expected.size() != actual.size()) {
    return {Verdict::kWrong, "the number of outputs differs"};
  }
  Outcome outcome = {Verdict::kPassed};
  for (size_t o = 0; o < expected.size(); ++o) {
    if (IsWithin(1e-7, expected[o], actual[o])) continue;
    const absl::Status status = CompareArrays(expected[o], actual[o]);
    outcome.verdict = Verdict::kClose;
    if (status.ok()) continue;
    outcome.detail =
        absl::StrCat(function.outputs[o].name, ": ", status.message());
    if (!IsWithin(slack, expected[o], actual[o])) {
      return {Verdict::kWrong, outcome.detail};
    }
  }
  return outcome;
}

class Runner {
 public:
  Runner(const fs::path& folder, const CaseOptions& options)
      : model_(folder / "model.onnx"), options_(options) {
    std::ifstream(folder / "slack.txt") >> slack_;
  }

  absl::StatusOr<Outcome> Run(const fs::path& data) {
    // Inputs that kiln cannot read belong to a model that it will refuse.
    absl::StatusOr<Arrays> inputs = ReadArrays(data, "input");
    Arrays variables = inputs.value_or(Arrays());
    OnnxOptions import = {.params = options_.params};
    const absl::StatusOr<Function> function = Import(model_, variables, import);
    if (absl::IsUnimplemented(function.status())) {
      return Outcome{Verdict::kRefused,
                     std::string(function.status().message())};
    }
    ABSL_RETURN_IF_ERROR(function.status());
    ABSL_RETURN_IF_ERROR(inputs.status());
    ABSL_RETURN_IF_ERROR(Verify(*function));
    if (!import.constant_inputs.empty()) executable_.reset();
    ABSL_ASSIGN_OR_RETURN(const Arrays actual, Execute(*function, variables));
    ABSL_ASSIGN_OR_RETURN(const Arrays expected, ReadArrays(data, "output"));
    Outcome outcome = Judge(*function, expected, actual, slack_);
    for (const auto& [name, values] : import.constant_inputs) {
      absl::StrAppend(&outcome.detail, " (constant ", name, ")");
    }
    return outcome;
  }

 private:
  absl::StatusOr<Arrays> Execute(const Function& function,
                                 const Arrays& inputs) {
    const Substitution sizes = SizesOf(function, inputs);
    if (!options_.target) {
      ABSL_ASSIGN_OR_RETURN(const Function legal, Legalize(function));
      return EvaluateFunction(legal, inputs, sizes);
    }
    if (!executable_) {
      ABSL_ASSIGN_OR_RETURN(executable_,
                            Executable::Compile(function, *options_.target));
    }
    return executable_->Run(inputs, sizes);
  }

  fs::path model_;
  const CaseOptions& options_;
  double slack_ = 0;
  std::optional<Executable> executable_;
};

}  // namespace

Outcome RunCase(const fs::path& folder, const CaseOptions& options) {
  Runner runner(folder, options);
  std::optional<Outcome> worst;
  for (int set = 0;; ++set) {
    const fs::path data = folder / absl::StrCat("test_data_set_", set);
    if (!fs::exists(data)) break;
    const absl::StatusOr<Outcome> outcome = runner.Run(data);
    if (!outcome.ok()) return {Verdict::kFailed, outcome.status().ToString()};
    if (!worst || outcome->verdict > worst->verdict) worst = *outcome;
  }
  return worst.value_or(Outcome{Verdict::kFailed, "it has no test data"});
}

}  // namespace kiln::conformance
