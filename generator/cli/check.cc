#include <algorithm>
#include <cmath>
#include <cstdint>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/cli/commands.h"
#include "generator/cli/flags.h"
#include "generator/cli/samples.h"
#include "generator/compile/job.h"
#include "generator/compile/target.h"
#include "generator/passes/fold_constants.h"
#include "generator/passes/fold_views.h"
#include "generator/passes/optimize.h"
#include "generator/quantize/quantize.h"
#include "generator/run/call.h"
#include "generator/run/executable.h"
#include "generator/run/work.h"
#include "ir/array.h"
#include "ir/graph.h"
#include "ir/program.h"
#include "ir/reference/compare.h"
#include "ir/task.h"
#include "ir/visit.h"
#include "targets/cpu/machine.h"

namespace kiln {
namespace {

// Odd, so that shares of the work are uneven.
constexpr int kDefaultThreads = 3;
// Some seconds of the evaluator's time.
constexpr double kMostEvaluatedPoints = 3e8;

bool HasNanOrInfinity(const Array& array) {
  for (int64_t i = 0; i < array.size() && IsFloat(array.type()); ++i) {
    if (!std::isfinite(array.Real(i))) return true;
  }
  return false;
}

bool SameBytes(const std::vector<Array>& a, const std::vector<Array>& b) {
  return std::ranges::equal(a, b, [](const Array& x, const Array& y) {
    return std::ranges::equal(x.bytes(), y.bytes());
  });
}

class Checker {
 public:
  Checker(const Invocation& invocation, Job& job, const Samples& samples)
      : flags_(invocation.flags),
        out_(invocation.out),
        job_(job),
        samples_(samples) {}

  absl::Status Check(const Function& function) {
    std::vector<std::pair<Target, Executable>> loaded;
    for (const Target& target : job_.targets) {
      ABSL_ASSIGN_OR_RETURN(Program program, job_.Compile(function, target));
      if (const absl::Status linked = CheckExterns(program); !linked.ok()) {
        Report(absl::StrCat(function.name, " on ", target.name()), linked);
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(
          Executable executable,
          Executable::Load(
              function, std::move(program), target,
              {.evaluate = flags_.evaluate, .tools = flags_.library.tools}));
      loaded.emplace_back(target, std::move(executable));
    }
    for (const Substitution& sizes : samples_.Sizes(function)) {
      inputs_ = samples_.Inputs(function, sizes);
      ABSL_RETURN_IF_ERROR(Arguments::Bind(function, inputs_, sizes).status());
      accepted_.clear();
      for (const auto& [target, executable] : loaded) {
        const char* how = !executable.native() ? " (in the evaluator)"
                          : target.gpu() || cpu::HostRuns(target.cpu())
                              ? ""
                              : " (its loops, compiled for this CPU)";
        Report(absl::StrCat(function.name, " on ", target.name(), how,
                            DescribeSizes(sizes)),
               Compare(function, target, executable, sizes));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Finish() const {
    out_ << passed_ << " passed, " << failed_ << " failed, " << skipped_
         << " skipped\n";
    if (failed_ == 0) return absl::OkStatus();
    return absl::DataLossError(
        absl::StrCat(failed_, failed_ == 1 ? " check" : " checks", " failed"));
  }

 private:
  // kUnimplemented means that nothing could be told.
  absl::Status Compare(const Function& function, const Target& target,
                       const Executable& executable,
                       const Substitution& sizes) {
    if (!executable.native() && !flags_.evaluate) {
      double points = 0;
      for (const Task* task : job_.graph(function, target).tasks()) {
        points += CountPoints(*task, sizes);
      }
      if (points > kMostEvaluatedPoints) {
        return absl::UnimplementedError(
            "there is no GPU, and the evaluator would be slow; --evaluate runs "
            "it anyway");
      }
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<Array> results,
                          executable.Run(inputs_, sizes));
    if (executable.native() && !target.gpu()) {
      const int threads = flags_.threads.value_or(kDefaultThreads);
      ABSL_ASSIGN_OR_RETURN(
          const std::vector<Array> again,
          executable.Run(inputs_, sizes, {threads, /*misalign=*/true}));
      if (!SameBytes(results, again)) {
        return absl::DataLossError(
            absl::StrCat("the results change with ", threads,
                         " threads and unaligned pointers"));
      }
    }
    // The reference is slow, and targets often agree to the bit.
    if (!accepted_.empty() && SameBytes(results, accepted_)) {
      return absl::OkStatus();
    }
    ABSL_ASSIGN_OR_RETURN(Function legal, Legalize(function));
    if (std::ranges::any_of(inputs_, HasNanOrInfinity)) {
      // What a mask removes contributes nothing, which only these can show.
      ABSL_ASSIGN_OR_RETURN(legal, FoldConstants(FoldViews(std::move(legal))));
      legal = ApplyMasks(std::move(legal), target.gpu());
    }
    ABSL_RETURN_IF_ERROR(CheckFunction(legal, inputs_, results, sizes));
    accepted_ = results;
    return absl::OkStatus();
  }

  void Report(const std::string& subject, const absl::Status& status) {
    out_ << subject << ": ";
    if (status.ok()) {
      ++passed_;
      out_ << "ok";
    } else if (absl::IsUnimplemented(status)) {
      ++skipped_;
      out_ << "SKIPPED: " << status.message();
    } else {
      ++failed_;
      out_ << "FAILED: " << status.message();
      if (absl::IsDataLoss(status)) {
        out_ << "\n  note: rounding alone can do this to a result that should "
                "be near 0, or that amplifies small errors; --input checks "
                "with your own data";
      }
    }
    out_ << "\n" << std::flush;
  }

  const Flags& flags_;
  std::ostream& out_;
  Job& job_;
  const Samples& samples_;
  std::vector<Array> inputs_;
  std::vector<Array> accepted_;  // results for inputs_ that were right
  int passed_ = 0;
  int failed_ = 0;
  int skipped_ = 0;
};

}  // namespace

absl::Status CheckCommand(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(Job job, invocation.OpenJob());
  ABSL_ASSIGN_OR_RETURN(const Samples samples,
                        Samples::Create(invocation.flags, job.functions));
  Checker checker(invocation, job, samples);
  for (const Function* function : samples.functions()) {
    ABSL_RETURN_IF_ERROR(checker.Check(*function));
  }
  return checker.Finish();
}

}  // namespace kiln
