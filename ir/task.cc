#include "ir/task.h"

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/index.h"
#include "ir/sizes.h"
#include "ir/visit.h"
#include "re2/re2.h"

namespace kiln {
namespace {

// Gives positional names in order of first use.
class Renamer {
 public:
  explicit Renamer(Task& task) : task_(task) {}

  std::string NewTensor(const std::string& outer) {
    std::string name = absl::StrCat("%", tensors_.size());
    tensors_[outer] = name;
    task_.outer_tensors[name] = outer;
    task_.aliases[name] = outer;
    return name;
  }

  bool Knows(const std::string& outer) const {
    return tensors_.contains(outer);
  }

  Tensor Rename(Tensor tensor) {
    tensor.name = tensors_.at(tensor.name);
    for (Expr& extent : tensor.shape) extent = Rename(extent, {});
    return tensor;
  }

  Stage Rename(const Stage& outer) {
    std::vector<std::string> results;
    results.reserve(outer.results.size());
    for (const std::string& name : outer.results) {
      results.push_back(NewTensor(name));
    }
    Substitution vars;
    const auto new_var = [&](Expr old, std::string_view prefix, size_t i) {
      const Expr var = Var(absl::StrCat(prefix, i), Rename(old.arg(0), {}));
      task_.aliases[absl::StrCat(results.front(), ".", var.name())] =
          absl::StrCat(outer.name(), ".", old.name());
      vars.emplace_back(old, var);
      return var;
    };
    Stage stage = outer;
    for (size_t i = 0; i < stage.axes.size(); ++i) {
      stage.axes[i] = new_var(stage.axes[i], "i", i);
    }
    for (size_t i = 0; i < stage.domain.size(); ++i) {
      stage.domain[i].var = new_var(stage.domain[i].var, "r", i);
    }
    stage.results = std::move(results);
    return stage.Map([&](Expr e) { return Rename(e, vars); });
  }

 private:
  // Any variable other than the stage's `vars` belongs to a loop node, and is
  // one more size to the task.
  Expr Rename(Expr e, Substitution vars) {
    for (const Op op : {Op::kSize, Op::kVar}) {
      for (const Expr leaf : Collect(e, op)) {
        if (std::ranges::count(vars, leaf, &std::pair<Expr, Expr>::first) ==
            0) {
          vars.emplace_back(leaf, SizeFor(leaf));
        }
      }
    }
    return Rewrite(Substitute(e, vars), [&](Expr node) {
      if (!node.Is(Op::kRead)) return node;
      return Read(tensors_.at(node.name()), node.type(), node.args());
    });
  }

  Expr SizeFor(Expr outer) {
    const auto it = std::ranges::find(task_.outer_sizes, outer);
    if (it != task_.outer_sizes.end()) {
      return task_.sizes[it - task_.outer_sizes.begin()];
    }
    task_.outer_sizes.push_back(outer);
    return task_.sizes.emplace_back(
        Size(absl::StrCat("n", task_.sizes.size()), RangeOf(outer)));
  }

  Task& task_;
  absl::flat_hash_map<std::string, std::string> tensors_;
};

}  // namespace

Task MakeTask(std::string name, const std::vector<TaskInput>& inputs,
              const std::vector<Stage>& stages,
              const std::vector<std::string>& outputs) {
  Task task;
  task.name = std::move(name);
  Renamer renamer(task);
  absl::flat_hash_set<std::string> computed;
  for (const Stage& stage : stages) {
    computed.insert(stage.results.begin(), stage.results.end());
  }
  for (const Stage& stage : stages) {
    for (const Expr read : stage.reads()) {
      if (computed.contains(read.name()) || renamer.Knows(read.name())) {
        continue;
      }
      const auto it = std::ranges::find_if(inputs, [&](const TaskInput& input) {
        return input.tensor.name == read.name();
      });
      CHECK(it != inputs.end()) << "no input called " << read.name();
      renamer.NewTensor(read.name());
      task.inputs.push_back({renamer.Rename(it->tensor), it->constant});
    }
  }
  for (const Stage& outer : stages) {
    const Stage& stage = task.stages.emplace_back(renamer.Rename(outer));
    for (int i = 0; i < std::ssize(outer.results); ++i) {
      if (std::ranges::count(outputs, outer.results[i]) > 0) {
        task.outputs.push_back(stage.result(i));
      }
    }
  }
  return task;
}

std::string CanonicalText(const Task& task) {
  std::string text = Declarations(task.sizes);
  for (const auto& [tensor, constant] : task.inputs) {
    absl::StrAppend(&text, constant ? "const " : "input ", tensor.name, ": ",
                    TypeString(tensor), "\n");
  }
  for (const Stage& stage : task.stages) {
    absl::StrAppend(&text, ToString(stage), "\n");
  }
  absl::StrAppend(&text, "output ",
                  absl::StrJoin(task.outputs, ", ",
                                [](std::string* out, const Tensor& tensor) {
                                  *out += tensor.name;
                                }),
                  "\n");
  return text;
}

std::string WithAliases(const Task& task, const std::string& text) {
  static constexpr LazyRE2 kName = {R"((?s)(.*?)(%\d+)(\.[ir]\d+\b)?)"};
  std::string result;
  std::string_view rest = text;
  std::string_view before;
  std::string tensor;
  std::string loop;
  while (RE2::Consume(&rest, *kName, &before, &tensor, &loop)) {
    result += before;
    if (const auto it = task.aliases.find(tensor + loop);
        it != task.aliases.end()) {
      result += it->second;
    } else {
      const auto alias = task.aliases.find(tensor);
      absl::StrAppend(
          &result, alias == task.aliases.end() ? tensor : alias->second, loop);
    }
  }
  return result.append(rest);
}

}  // namespace kiln
