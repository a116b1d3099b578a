#ifndef KILN_GENERATOR_TUNE_PROCESS_H_
#define KILN_GENERATOR_TUNE_PROCESS_H_

#include <sys/types.h>

#include <cstddef>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "generator/worker/protocol.h"

namespace kiln {

// While one lives, SIGINT and SIGTERM cancel waits instead of ending the
// process.
class InterruptScope {
 public:
  InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  ~InterruptScope();

  static bool interrupted();
};

// A child whose standard input and output carry messages. It is killed with
// this object. Errors are kDeadlineExceeded, kCancelled after an interrupt, and
// kAborted if the child has ended.
class Process {
 public:
  // The child is a copy of this process that runs `body`.
  static absl::StatusOr<std::unique_ptr<Process>> Fork(
      absl::FunctionRef<void()> body);
  // Likewise, but it replies to each message with what `answer` returns.
  static absl::StatusOr<std::unique_ptr<Process>> Serve(
      absl::FunctionRef<Message(Message)> answer);
  static absl::StatusOr<std::unique_ptr<Process>> Shell(
      const std::string& command);

  Process(const Process&) = delete;
  ~Process();

  absl::Status Send(const Message& message, absl::Time deadline);
  absl::StatusOr<Message> Receive(absl::Time deadline);

 private:
  Process(pid_t pid, int socket) : pid_(pid), socket_(socket) {}
  absl::Status Transfer(bool sending, char* data, size_t bytes,
                        absl::Time deadline);

  pid_t pid_;
  int socket_;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_TUNE_PROCESS_H_
