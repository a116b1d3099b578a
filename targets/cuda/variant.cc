#include "targets/cuda/variant.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <variant>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "runtime/kiln_cuda_script.h"

namespace kiln::cuda {
namespace {

static_assert(cuda_script::kBufferAlignment == kVectorBytes);

struct Use {
  std::string task;  // the first that calls the kernel
  std::vector<int> alignments;
};

int AlignmentOf(const Address& address) {
  const Linear offset = ToLinear(address.offset);
  int64_t alignment = std::gcd(int64_t{kVectorBytes}, offset.constant);
  for (const Term& term : offset.terms) {
    alignment = std::gcd(alignment, term.coefficient);
  }
  return static_cast<int>(alignment);
}

void FindUses(const std::vector<Action>& actions, std::map<int, Use>& uses) {
  for (const Action& action : actions) {
    if (const auto* repeat = std::get_if<Repeat>(&action.op)) {
      FindUses(repeat->body, uses);
    } else if (const auto* call = std::get_if<KernelCall>(&action.op)) {
      Use& use = uses.try_emplace(call->kernel, call->task).first->second;
      use.alignments.resize(call->arguments.size(), kVectorBytes);
      for (size_t i = 0; i < call->arguments.size(); ++i) {
        use.alignments[i] =
            std::min(use.alignments[i], AlignmentOf(call->arguments[i]));
      }
    }
  }
}

std::string EntryName(std::string task, size_t number) {
  constexpr size_t kLongest = 64;
  task.resize(std::min(task.size(), kLongest));
  std::ranges::replace_if(
      task, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  return absl::StrCat("k", number, "_", task);
}

}  // namespace

std::vector<Entry> EntriesOf(const Variant& variant) {
  std::vector<Entry> entries;
  for (int index = 0; const Program& program : variant.programs) {
    std::map<int, Use> uses;
    FindUses(program.actions, uses);
    for (const auto& [kernel, use] : uses) {
      for (const Stmt& body : program.kernels[kernel].body->body) {
        entries.push_back({EntryName(use.task, entries.size()), index, kernel,
                           body, LaunchOf(body), use.alignments});
      }
    }
    ++index;
  }
  return entries;
}

std::string MarkerName(const Machine& machine) {
  return absl::StrCat("kiln_", machine.name);
}

}  // namespace kiln::cuda
