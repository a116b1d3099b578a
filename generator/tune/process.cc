#include "generator/tune/process.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "generator/worker/protocol.h"

namespace kiln {
namespace {

// Text read as a length is far more than this.
constexpr size_t kLongestMessage = size_t{1} << 36;
constexpr int kSocketBytes = 4 << 20;
constexpr int kPollMilliseconds = 20;

volatile std::sig_atomic_t interrupt_seen = 0;

void SetHandlers(void (*handler)(int)) {
  std::signal(SIGINT, handler);
  std::signal(SIGTERM, handler);
}

}  // namespace

InterruptScope::InterruptScope() {
  SetHandlers([](int) { interrupt_seen = 1; });
}

InterruptScope::~InterruptScope() {
  SetHandlers(SIG_DFL);
  interrupt_seen = 0;
}

bool InterruptScope::interrupted() { return interrupt_seen != 0; }

absl::StatusOr<std::unique_ptr<Process>> Process::Fork(
    absl::FunctionRef<void()> body) {
  int ends[2] = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return absl::ErrnoToStatus(errno, "cannot start a process");
  }
  // Weights pass through here with each candidate.
  for (const int end : ends) {
    setsockopt(end, SOL_SOCKET, SO_SNDBUF, &kSocketBytes, sizeof kSocketBytes);
  }
  const pid_t pid = fork();
  if (pid == 0) {
    // Ctrl-C is for the parent, which must not take it for a crash.
    SetHandlers(SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const rlimit no_core = {};
    setrlimit(RLIMIT_CORE, &no_core);
    close(ends[0]);
    dup2(ends[1], STDIN_FILENO);
    dup2(ends[1], STDOUT_FILENO);
    body();
    _exit(0);
  }
  const int error = errno;
  close(ends[1]);
  if (pid > 0) return std::unique_ptr<Process>(new Process(pid, ends[0]));
  close(ends[0]);
  return absl::ErrnoToStatus(error, "cannot start a process");
}

absl::StatusOr<std::unique_ptr<Process>> Process::Serve(
    absl::FunctionRef<Message(Message)> answer) {
  return Fork([&] {
    Process parent(0, STDOUT_FILENO);
    for (absl::Status status; status.ok();) {
      absl::StatusOr<Message> request = parent.Receive(absl::InfiniteFuture());
      status = request.ok()
                   ? parent.Send(answer(*request), absl::InfiniteFuture())
                   : request.status();
    }
  });
}

absl::StatusOr<std::unique_ptr<Process>> Process::Shell(
    const std::string& command) {
  return Fork([&] {
    execl("/bin/sh", "sh", "-c", command.c_str(), nullptr);
    std::perror("/bin/sh");
  });
}

Process::~Process() {
  close(socket_);
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

absl::Status Process::Transfer(bool sending, char* data, size_t bytes,
                               absl::Time deadline) {
  while (bytes > 0) {
    if (InterruptScope::interrupted()) {
      return absl::CancelledError("interrupted");
    }
    const ssize_t count =
        sending ? send(socket_, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL)
                : recv(socket_, data, bytes, MSG_DONTWAIT);
    if (count > 0) {
      data += count;
      bytes -= count;
    } else if (count == 0 || errno != EAGAIN) {
      return absl::AbortedError("the process ended");
    } else {
      pollfd wanted = {socket_, sending ? short{POLLOUT} : short{POLLIN}, 0};
      if (poll(&wanted, 1, kPollMilliseconds) == 0 && absl::Now() > deadline) {
        return absl::DeadlineExceededError("the process took too long");
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Process::Send(const Message& message, absl::Time deadline) {
  std::string bytes = message.Framed();
  return Transfer(/*sending=*/true, bytes.data(), bytes.size(), deadline);
}

absl::StatusOr<Message> Process::Receive(absl::Time deadline) {
  size_t length = 0;
  ABSL_RETURN_IF_ERROR(Transfer(/*sending=*/false,
                                reinterpret_cast<char*>(&length), sizeof length,
                                deadline));
  if (length > kLongestMessage) {
    return absl::AbortedError("the process printed something else");
  }
  std::string fields(length, '\0');
  ABSL_RETURN_IF_ERROR(
      Transfer(/*sending=*/false, fields.data(), length, deadline));
  return Message(std::move(fields));
}

}  // namespace kiln
