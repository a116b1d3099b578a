#include "testdata/cases/cases.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "generator/files/files.h"
#include "generator/frontend/bindings.h"
#include "generator/frontend/spec/spec.h"
#include "ir/reference/compare.h"
#include "ir/reference/evaluate.h"
#include "ir/reference/random_inputs.h"
#include "re2/re2.h"

namespace kiln {
namespace {

std::pair<std::string, std::string> FirstWordAndRest(const std::string& line) {
  return absl::StrSplit(line, absl::MaxSplits(' ', 1));
}

// An array like `like`. A single number fills it.
Array WithElements(const Array& like, const std::string& numbers) {
  std::vector<double> values;
  for (const auto word : absl::StrSplit(numbers, ' ', absl::SkipEmpty())) {
    CHECK(absl::SimpleAtod(word, &values.emplace_back())) << word;
  }
  if (values.size() == 1) values.resize(like.size(), values[0]);
  return Array::FromReals(like.type(), like.shape(), values);
}

size_t PositionOf(const std::vector<Argument>& arguments,
                  std::string_view name) {
  const auto it = std::ranges::find(arguments, name, &Argument::name);
  CHECK(it != arguments.end()) << name;
  return it - arguments.begin();
}

void MakeConstant(Function& function, std::string_view name) {
  CHECK(function.updates.empty());
  const size_t position = PositionOf(function.inputs, name);
  const Tensor tensor = function.inputs[position].tensor;
  function.inputs.erase(function.inputs.begin() + static_cast<int>(position));
  const Array values =
      RandomArray(tensor.type, ShapeAt(tensor), function.inputs.size());
  function.nodes.insert(function.nodes.begin(),
                        {ConstantNode{tensor.name, values}});
}

}  // namespace

std::vector<std::string> Case::Lines(std::string_view key) const {
  std::vector<std::string> lines;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    const auto [word, rest] = FirstWordAndRest(std::string(line));
    if (word == absl::StrCat("#", key)) lines.push_back(rest);
  }
  return lines;
}

absl::StatusOr<std::vector<Function>> Case::Read() const {
  Bindings bindings;
  for (const std::string& line : Lines("param")) {
    const auto [param, value] = FirstWordAndRest(line);
    ABSL_RETURN_IF_ERROR(bindings.AddParam(param, value));
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Function> functions,
                        ReadSpec("case", text, bindings));
  for (const std::string& line : Lines("constant")) {
    for (const auto input : absl::StrSplit(line, ' ')) {
      for (Function& function : functions) MakeConstant(function, input);
    }
  }
  return functions;
}

Substitution Case::Sizes(const Function& function) const {
  Substitution sizes;
  for (const std::string& line : Lines("size")) {
    const auto [size, digits] = FirstWordAndRest(line);
    const auto it = std::ranges::find(function.sizes, size, &Expr::name);
    int64_t value = 0;
    CHECK(it != function.sizes.end() && absl::SimpleAtoi(digits, &value))
        << line;
    sizes.emplace_back(*it, Index(value));
  }
  return sizes;
}

std::vector<Array> Case::Inputs(const Function& function) const {
  std::vector<Array> inputs = RandomInputs(function, Sizes(function));
  for (const std::string& line : Lines("in")) {
    const auto [input, numbers] = FirstWordAndRest(line);
    Array& array = inputs[PositionOf(function.inputs, input)];
    array = WithElements(array, numbers);
  }
  return inputs;
}

absl::Status Case::CheckValues(const Run& run) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Function> functions, Read());
  const Function& function = functions.front();
  const std::vector<Array> inputs = Inputs(function);
  const Substitution sizes = Sizes(function);
  const absl::StatusOr<std::vector<Array>> results =
      run(function, inputs, sizes);
  if (!Lines("bad_index").empty()) {
    if (absl::IsOutOfRange(results.status())) return absl::OkStatus();
    return absl::DataLossError("expected a bad index, but got " +
                               results.status().ToString());
  }
  ABSL_RETURN_IF_ERROR(results.status());
  std::vector<Argument> written = function.outputs;
  for (const Update& update : function.updates) {
    written.push_back(function.inputs[update.input]);
  }
  for (const std::string& line : Lines("out")) {
    const auto [output, numbers] = FirstWordAndRest(line);
    const Array& actual = (*results)[PositionOf(written, output)];
    ABSL_RETURN_IF_ERROR(CompareArrays(WithElements(actual, numbers), actual))
        << "in " << output;
  }
  return CheckFunction(functions.back(), inputs, *results, sizes);
}

absl::Status Case::CheckText(const std::string& graph) const {
  for (const std::string_view key : {"has", "lacks"}) {
    for (const std::string& pattern : Lines(key)) {
      const RE2 regex(pattern);
      if (regex.ok() && RE2::PartialMatch(graph, regex) == (key == "has"))
        continue;
      return absl::DataLossError(
          absl::StrCat("#", key, " ", pattern, " does not hold of\n", graph));
    }
  }
  return absl::OkStatus();
}

std::vector<Case> ReadCases(const std::vector<std::string>& files) {
  std::vector<Case> cases;
  for (const std::string& file : files) {
    const absl::StatusOr<std::string> text =
        ReadFile("testdata/cases/" + file + ".kiln");
    CHECK_OK(text);
    const std::vector<std::string> parts = absl::StrSplit(*text, "#--- ");
    for (size_t i = 1; i < parts.size(); ++i) {
      std::pair<std::string, std::string> part =
          absl::StrSplit(parts[i], absl::MaxSplits('\n', 1));
      cases.push_back({std::move(part.first), std::move(part.second)});
    }
  }
  return cases;
}

}  // namespace kiln
