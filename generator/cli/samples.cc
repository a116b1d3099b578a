#include "generator/cli/samples.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/cli/flags.h"
#include "generator/files/files.h"
#include "generator/frontend/weights/weights.h"
#include "ir/actions.h"
#include "ir/array.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/index.h"
#include "ir/program.h"
#include "ir/reference/random_inputs.h"
#include "ir/sizes.h"
#include "ir/visit.h"

namespace kiln {
namespace {

int64_t Clamped(int64_t value, Expr size) {
  return std::clamp(value, size.bounds().min, Bound(size));
}

}  // namespace

absl::Status CheckSizes(const std::map<std::string, int64_t>& sizes,
                        const std::vector<Function>& functions) {
  for (const auto& [name, value] : sizes) {
    bool known = false;
    for (const Function& function : functions) {
      for (const Expr size : function.sizes) {
        if (size.name() != name) continue;
        known = true;
        if (!RangeOf(size).Holds(value)) {
          return absl::InvalidArgumentError(absl::StrCat(
              "--size gives `", name, "` as ", value, ", but it must be from ",
              size.bounds().min, " to ", Bound(size)));
        }
      }
    }
    if (!known) {
      return absl::InvalidArgumentError(
          absl::StrCat("--size names `", name, "`, which is no run-time size"));
    }
  }
  return absl::OkStatus();
}

std::string DescribeSizes(const Substitution& sizes) {
  std::string text;
  for (const auto& [size, value] : sizes) {
    absl::StrAppend(&text, text.empty() ? " with " : ", ", size.name(), " = ",
                    ToString(value));
  }
  return text;
}

absl::StatusOr<Samples> Samples::Create(
    const Flags& flags, const std::vector<Function>& functions) {
  Samples samples;
  std::set<std::string> input_names;
  for (const Function& function : functions) {
    if (flags.function.empty() || flags.function == function.name) {
      samples.functions_.push_back(&function);
    }
    for (const Argument& input : function.inputs) {
      input_names.insert(input.name);
    }
  }
  if (samples.functions_.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no function `", flags.function, "`"));
  }
  ABSL_RETURN_IF_ERROR(CheckSizes(flags.sizes, functions));
  samples.sizes_ = flags.sizes;

  for (const std::string& path : flags.inputs) {
    ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
    ABSL_ASSIGN_OR_RETURN(const auto tensors, ParseWeights(path, bytes));
    for (const auto& [name, values] : tensors) {
      if (!input_names.contains(name)) {
        return absl::InvalidArgumentError(absl::StrCat(
            path, ": error: no function has an input called `", name, "`"));
      }
      samples.inputs_[name] = values;
    }
  }
  for (const std::string& path : flags.shared_libraries) {
    if (dlopen(std::filesystem::absolute(path).c_str(),
               RTLD_LAZY | RTLD_GLOBAL) == nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, ": error: ", dlerror()));
    }
  }
  return samples;
}

std::vector<Substitution> Samples::Sizes(const Function& function) const {
  std::map<std::string, int64_t> fixed = sizes_;
  for (const auto& [name, tensor] : function.inputs) {
    const auto given = inputs_.find(name);
    if (given == inputs_.end()) continue;
    const std::vector<int64_t>& shape = given->second.shape();
    for (size_t i = 0; i < std::min(shape.size(), tensor.shape.size()); ++i) {
      if (const Expr extent = tensor.shape[i]; extent.Is(Op::kSize)) {
        fixed.emplace(extent.name(), Clamped(shape[i], extent));
      }
    }
  }

  std::vector<Substitution> settings;
  for (const int round : {0, 1, 2}) {
    Substitution setting;
    for (const Expr size : function.sizes) {
      // Odd, so that it fills no tile, and different for each size.
      const int64_t middle = (Bound(size) / 2 + 2 * std::ssize(setting)) | 1;
      const int64_t values[] = {Bound(size), middle, 1};
      setting.emplace_back(size, Index(fixed.contains(size.name())
                                           ? fixed[size.name()]
                                           : Clamped(values[round], size)));
    }
    if (std::ranges::count(settings, setting) == 0) settings.push_back(setting);
  }
  return settings;
}

std::vector<Array> Samples::Inputs(const Function& function,
                                   const Substitution& sizes) const {
  std::vector<Array> inputs = RandomInputs(function, sizes);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto given = inputs_.find(function.inputs[i].name);
    if (given != inputs_.end()) inputs[i] = given->second;
  }
  return inputs;
}

absl::Status CheckExterns(const Program& program) {
  absl::Status status;
  VisitActions(program.actions, [&](const Action& action) {
    const auto* call = std::get_if<ExternCall>(&action.op);
    if (call != nullptr &&
        dlsym(RTLD_DEFAULT, call->symbol.c_str()) == nullptr) {
      status.Update(absl::UnimplementedError(absl::StrCat(
          "it calls `", call->symbol, "`; name its library with --load")));
    }
  });
  return status;
}

}  // namespace kiln
