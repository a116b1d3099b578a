#ifndef KILN_GENERATOR_TUNE_MEASURER_H_
#define KILN_GENERATOR_TUNE_MEASURER_H_

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "generator/compile/target.h"
#include "generator/run/call.h"
#include "generator/tune/process.h"
#include "generator/worker/harness.h"
#include "generator/worker/protocol.h"
#include "ir/array.h"
#include "targets/cpu/machine.h"

namespace kiln {

// An object that defines kEntrySymbol.
struct Binary {
  std::string object;
  int64_t workspace_bytes = 0;
};

// A call of one task, and the bytes that the rest of its function touches.
struct Workload {
  Arguments arguments;
  bool gpu = false;
  int64_t other_bytes = 0;
};

// Runs and times binaries in a worker, one at a time, and replaces a worker
// that crashes or hangs. Errors are those of Process, or of the call.
class Measurer {
 public:
  // `runner` is a shell command that starts //generator/worker, or empty for a
  // child of this process. With 0 `threads`, the worker chooses.
  Measurer(std::string runner, int threads, bool gpu)
      : runner_(std::move(runner)), threads_(threads), wants_gpu_(gpu) {}

  // Starts the worker, after which the next four are known.
  absl::Status Start();
  int threads() const { return threads_; }
  cpu::Architecture architecture() const;
  std::string MachineName(const Target& target) const;
  // False if the worker has another architecture, or no such GPU. A CPU that
  // lacks some instructions shows only when Run gives kUnimplemented.
  bool MayRun(const Target& target) const;

  // The outputs of one guarded call. `limit` is for the call alone.
  absl::StatusOr<std::vector<Array>> Run(
      const std::shared_ptr<const Binary>& binary,
      const std::shared_ptr<const Workload>& workload, absl::Duration limit);
  // The least seconds per call seen in about `budget` seconds.
  absl::StatusOr<double> Time(const std::shared_ptr<const Binary>& binary,
                              const std::shared_ptr<const Workload>& workload,
                              double budget, absl::Duration limit);

 private:
  struct Loaded {
    std::weak_ptr<const Binary> binary;
    int64_t address;
    int64_t bytes;
    int64_t entry;
  };

  Message NewRequest(Request kind) const;
  absl::StatusOr<Message> Ask(const Message& request);
  absl::StatusOr<int64_t> Load(const std::shared_ptr<const Binary>& binary);
  // The start of a request to call `binary` on `workload`.
  absl::StatusOr<Message> Prepare(
      Request kind, const std::shared_ptr<const Binary>& binary,
      const std::shared_ptr<const Workload>& workload, absl::Duration limit);

  std::string runner_;
  int threads_;
  bool wants_gpu_;

  std::unique_ptr<Process> worker_;
  absl::Time deadline_;
  std::string architecture_;
  std::string cpu_name_;
  std::string gpu_name_;
  int64_t gpu_capability_ = 0;
  std::map<std::string, int64_t> symbols_;
  std::shared_ptr<const Workload> bound_;
  std::list<Loaded> loaded_;
  int64_t gpu_bytes_ = 0;  // about what the worker's modules hold
};

}  // namespace kiln

#endif  // KILN_GENERATOR_TUNE_MEASURER_H_
