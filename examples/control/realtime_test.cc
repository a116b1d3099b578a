// Proves that a call with a workspace and no context allocates nothing, makes
// no system call and stays within its stated stack, the first call included.
// Each function runs in a child process of its own, before any other has.
//
// qemu-user has no seccomp. With --traced, each call is put between two of
// getppid instead, for a trace of system calls to show that none lies between.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "examples/control/controller.h"

namespace {

enum Outcome : uint8_t {
  kClean,
  kFailed,
  kAllocated,
  kOverranStack,
  kCalledSystem,
  kCannotFilter,
};

bool traced = false;
bool watching = false;

// Ends the process through the one system call that the filter allows.
[[noreturn]] void End(Outcome outcome) { _exit(outcome); }

void ForbidSystemCalls() {
  std::array<sock_filter, 4> rules = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
  }};
  const sock_fprog filter = {rules.size(), rules.data()};
  if (std::signal(SIGSYS, [](int) { End(kCalledSystem); }) == SIG_ERR ||
      prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
    End(kCannotFilter);
  }
}

void NoteAllocation() {
  if (watching) End(kAllocated);
}

template <size_t kElements>
using Floats = std::array<float, kElements>;

// Any values serve, since no branch depends on them.
Floats<size_t{12} * 12> f, q;
Floats<size_t{64} * 12> x;
Floats<size_t{64} * 12 * 12> p;
Floats<size_t{64} * 6> z;
Floats<size_t{64} * 6 * 12> h;
Floats<size_t{64} * 6 * 6> r;
Floats<size_t{192} * 64 * 12> w_in;
Floats<size_t{192} * 64> w_memory;
Floats<size_t{4} * 64> w_out;
Floats<64> memory;
Floats<4> action;
std::array<std::byte, std::max<size_t>({controller::predict_workspace_bytes,
                                        controller::update_workspace_bytes,
                                        controller::policy_workspace_bytes})>
    workspace;

kiln::Options RealTime() {
  kiln::Options options;
  options.context = nullptr;
  options.workspace = workspace;
  return options;
}

struct Trial {
  const char* name;
  Outcome expected;
  bool (*call)();
  // If not 0, the call may reach this far below the frame of `call`'s caller.
  size_t stack_bytes = 0;
};

// The stated stack is the C function's, so these add next to no frame.
template <auto& kEntry, auto&... kArrays>
bool CallFromC() {
  static constexpr std::array<void*, sizeof...(kArrays)> kBuffers = {
      kArrays.data()...};
  return kEntry(kBuffers.data(), workspace.data(), nullptr) == KILN_OK;
}

constexpr std::array<Trial, 9> kTrials = {{
    {"predict", kClean,
     [] { return controller::predict(f, q, x, p, RealTime()).ok(); }},
    {"update", kClean,
     [] { return controller::update(z, h, r, x, p, RealTime()).ok(); }},
    {"policy", kClean,
     [] {
       return controller::policy(x, w_in, w_memory, w_out, memory, action,
                                 RealTime())
           .ok();
     }},
    {"predict, from C", kClean, CallFromC<controller_predict, f, q, x, p>,
     controller_predict_stack_bytes},
    {"update, from C", kClean, CallFromC<controller_update, z, h, r, x, p>,
     controller_update_stack_bytes},
    {"policy, from C", kClean,
     CallFromC<controller_policy, x, w_in, w_memory, w_out, memory, action>,
     controller_policy_stack_bytes},
    // These show that each fault would be seen.
    {"update, with no workspace", kAllocated,
     [] {
       kiln::Options options;
       options.context = nullptr;
       return controller::update(z, h, r, x, p, options).ok();
     }},
    {"update, on a quarter of its stack", kOverranStack,
     CallFromC<controller_update, z, h, r, x, p>,
     controller_update_stack_bytes / 4},
    {"a system call", kCalledSystem, [] { return getuid() + 1 != 0; }},
}};

constexpr std::byte kPaint{0xa5};
std::array<std::byte, 1 << 18> stack;
const Trial* trial = nullptr;

// Runs on `stack`.
void Attempt() {
  if (traced) {
    syscall(SYS_getppid);
  } else {
    ForbidSystemCalls();
  }
  // The calls above, and the dynamic linker, have left their marks.
  auto* const top = static_cast<std::byte*>(__builtin_frame_address(0));
  constexpr ptrdiff_t kOwnFrame = 256;
  for (volatile std::byte* at = stack.data(); at < top - kOwnFrame; ++at) {
    *at = kPaint;
  }
  watching = true;
  bool ok = true;
  for (int call = 0; call < 2; ++call) ok &= trial->call();
  const volatile std::byte* lowest = stack.data();
  while (*lowest == kPaint) ++lowest;
  if (traced) syscall(SYS_getppid);
  if (!ok) End(kFailed);
  const auto used = static_cast<size_t>(top - lowest);
  End(trial->stack_bytes > 0 && used > trial->stack_bytes ? kOverranStack
                                                          : kClean);
}

// The outcome of `trial`, or -1 if its process was killed.
int RunInChild() {
  const pid_t child = fork();
  if (child == 0) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stack.data();
    context.uc_stack.ss_size = stack.size();
    makecontext(&context, Attempt, 0);
    setcontext(&context);
    End(kFailed);
  }
  int status = 0;
  const bool ended = child > 0 && waitpid(child, &status, 0) == child;
  return ended && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

}  // namespace

// glibc lets a program replace these, and operator new goes through them.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

void* malloc(size_t bytes) noexcept {
  NoteAllocation();
  return __libc_malloc(bytes);
}
void* calloc(size_t count, size_t bytes) noexcept {
  NoteAllocation();
  return __libc_calloc(count, bytes);
}
void* realloc(void* old, size_t bytes) noexcept {
  NoteAllocation();
  return __libc_realloc(old, bytes);
}
void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  NoteAllocation();
  return __libc_memalign(alignment, bytes);
}
int posix_memalign(void** result, size_t alignment, size_t bytes) noexcept {
  *result = aligned_alloc(alignment, bytes);
  return *result == nullptr ? ENOMEM : 0;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

int main(int argc, char** argv) {
  traced = argc > 1 && std::string_view(argv[1]) == "--traced";
  int failures = 0;
  for (const Trial& next : kTrials) {
    if (traced && next.expected != kClean) continue;
    trial = &next;
    const int outcome = RunInChild();
    std::printf("%s: outcome %d, expected %d\n", next.name, outcome,
                next.expected);
    failures += outcome == next.expected ? 0 : 1;
  }
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
