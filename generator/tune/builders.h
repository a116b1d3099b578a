#ifndef KILN_GENERATOR_TUNE_BUILDERS_H_
#define KILN_GENERATOR_TUNE_BUILDERS_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "generator/compile/target.h"
#include "generator/tune/measurer.h"
#include "generator/tune/process.h"
#include "ir/step.h"
#include "ir/task.h"

namespace kiln {

// Compiles a candidate. It runs in a child process, so it may crash or hang.
using BinaryBuilder = std::function<absl::StatusOr<Binary>(
    const Task&, const Schedule&, const Target&)>;

// A child process on each core, which compiles one candidate after another.
// They are copies of this one, so every task must be older than this object.
class Builders {
 public:
  explicit Builders(BinaryBuilder build);

  size_t size() const { return children_.size(); }

  // A result for each schedule: kInvalidArgument if it was refused, kAborted
  // for a crash, kDeadlineExceeded if it took longer than `limit`, and
  // kCancelled after `deadline` or an interrupt.
  std::vector<absl::StatusOr<Binary>> Build(
      const Task& task, const Target& target,
      const std::vector<Schedule>& schedules, absl::Duration limit,
      absl::Time deadline);

 private:
  struct Child {
    std::unique_ptr<Process> process;
    int builds = 0;
    absl::Time started;
    absl::Status sent;
  };

  absl::Status Send(Child& child, const Message& request);

  BinaryBuilder build_;
  std::vector<Child> children_;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_TUNE_BUILDERS_H_
