#ifndef KILN_GENERATOR_CLI_COMMANDS_H_
#define KILN_GENERATOR_CLI_COMMANDS_H_

// The commands of the kiln binary, and what they share.

#include <ostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "generator/cli/flags.h"
#include "generator/compile/job.h"
#include "generator/compile/target.h"

namespace kiln {

struct Invocation {
  Flags flags;
  std::vector<std::string> operands;  // the words after the command's name
  std::ostream& out;
  std::ostream& err;

  // The job whose sources are the operands.
  JobOptions job_options() const;
  // Opens that job and reviews it.
  absl::StatusOr<Job> OpenJob() const;
  // Chooses every schedule, prints what went unused, and enforces pins and
  // --require_records.
  absl::Status Review(Job& job) const;

  // Fails, ahead of the work, if `path` cannot be written or if writing it
  // would destroy a source or another of the user's inputs.
  absl::Status CheckOutput(const std::string& path) const;
  // The shell command that tunes the job's tasks for `target`.
  std::string HowToTune(const Target& target,
                        const std::vector<std::string>& databases) const;
};

absl::Status CompileCommand(const Invocation& invocation);
absl::Status PackCommand(const Invocation& invocation);
absl::Status ShowCommand(const Invocation& invocation);
absl::Status CheckCommand(const Invocation& invocation);
absl::Status BenchCommand(const Invocation& invocation);
absl::Status ReportCommand(const Invocation& invocation);
absl::Status TuneCommand(const Invocation& invocation);
absl::Status DbListCommand(const Invocation& invocation);
absl::Status DbVerifyCommand(const Invocation& invocation);
absl::Status DbMergeCommand(const Invocation& invocation);
absl::Status DbPruneCommand(const Invocation& invocation);
absl::Status DbAddCommand(const Invocation& invocation);

}  // namespace kiln

#endif  // KILN_GENERATOR_CLI_COMMANDS_H_
