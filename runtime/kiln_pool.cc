// The shared thread pool.
//
// Each worker has a mailbox of one cache line, so a warm fork and join moves
// that line to the worker and back and touches nothing else that is shared.
// Waiting threads spin for a short while, then sleep on a futex.
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "runtime/kiln_abi.h"

namespace kiln::internal {
namespace {

constexpr int kMaxThreads = 1024;
// Longer than the serial stretches between a model's parallel regions, and
// about ten times the cost of waking a thread.
constexpr std::chrono::microseconds kSpinTime(500);
// After this a spinning thread offers its core, which the thread that it waits
// for may need.
constexpr std::chrono::microseconds kYieldAfter(20);

// Rounding and flush-to-zero modes belong to a thread. Workers adopt the
// caller's, or results would depend on which thread ran a slot.
#if defined(__x86_64__)
std::uint32_t FloatMode() {
  constexpr std::uint32_t kExceptionFlags = 0x3f;
  return __builtin_ia32_stmxcsr() & ~kExceptionFlags;
}
void SetFloatMode(std::uint32_t mode) { __builtin_ia32_ldmxcsr(mode); }
void Pause() { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
std::uint32_t FloatMode() {
  std::uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return static_cast<std::uint32_t>(mode);
}
void SetFloatMode(std::uint32_t mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(std::uint64_t{mode}));
}
void Pause() { __asm__ volatile("isb"); }
#else
#error "kiln runs on x86-64 and AArch64"
#endif

// Returns false if `done` stays false for kSpinTime.
template <class Predicate>
bool SpinUntil(Predicate done) {
  using Clock = std::chrono::steady_clock;
  const auto spin_briefly = [&] {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
      Pause();
    }
    return false;
  };
  if (spin_briefly()) return true;
  const Clock::time_point start = Clock::now();
  while (!spin_briefly()) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > kSpinTime) return false;
    if (waited > kYieldAfter) sched_yield();
  }
  return true;
}

// Moves this thread to another of the CPUs that it may use, if they number at
// least `threads`. Linux can leave a thread that it has woken beside its waker
// for a long time, while other cores idle.
void LeaveCpu(int cpu, std::int32_t threads) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
      CPU_COUNT(&allowed) < threads) {
    return;
  }
  cpu_set_t others = allowed;
  CPU_CLR(static_cast<std::size_t>(cpu), &others);
  sched_setaffinity(0, sizeof others, &others);
  sched_setaffinity(0, sizeof allowed, &allowed);
}

// One thread's share of a parallel_for: slots first, first + stride, ...
struct Job {
  void Run() const {
    for (std::int64_t slot = first; slot < count; slot += stride) {
      body(closure, static_cast<std::int32_t>(slot));
    }
  }

  void (*body)(void*, std::int32_t);
  void* closure;
  std::int32_t first;
  std::int32_t stride;
  std::int32_t count;
  std::uint32_t float_mode;
  int callers_cpu;  // or -1
};

// A thread and its mailbox. Only the pool's current caller uses the public
// methods. Two cache lines apart, because CPUs prefetch lines in pairs.
class alignas(128) Worker {
 public:
  bool Start() {
    state_.store(kIdle, std::memory_order_relaxed);
    // Signals are the application's business: a worker takes only those that
    // concern its own execution.
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) {
      sigdelset(&blocked, own);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    const int error = pthread_create(&thread_, nullptr, Main, this);
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return error == 0;
  }

  void Post(const Job& job) {
    job_ = job;
    Publish(kPosted, /*sleeping=*/kAsleep);
  }

  // Runs the posted job here if the worker has not begun it, which is sooner
  // than waiting for a thread that is asleep or has lost its core.
  void TakeBack() {
    if (state() == kPosted && Advance(kPosted, kIdle)) job_.Run();
  }

  // Waits for a job that was not taken back.
  void Join() {
    const auto done = [this] {
      const State now = state();
      return now != kRunning && now != kAwaited;
    };
    if (SpinUntil(done)) return;
    Advance(kRunning, kAwaited);
    while (!done()) Futex(FUTEX_WAIT_PRIVATE, kAwaited);
  }

  void Stop() {
    Publish(kStopped, /*sleeping=*/kAsleep);
    pthread_join(thread_, nullptr);
  }

 private:
  enum State : std::uint32_t {
    kIdle,
    kAsleep,  // Idle, and the worker must be woken.
    kPosted,
    kRunning,
    kAwaited,  // Running, and the caller must be woken.
    kStopped,
  };

  static void* Main(void* self) {
    pthread_setname_np(pthread_self(), "kiln");
    // The creating thread may be pinned to one core; the process's mask counts.
    cpu_set_t cpus;
    if (sched_getaffinity(getpid(), sizeof cpus, &cpus) == 0) {
      sched_setaffinity(0, sizeof cpus, &cpus);
    }
    static_cast<Worker*>(self)->Serve();
    return nullptr;
  }

  void Serve() {
    while (true) {
      if (!SpinUntil([this] { return state() != kIdle; })) {
        Advance(kIdle, kAsleep);
        while (state() == kAsleep) Futex(FUTEX_WAIT_PRIVATE, kAsleep);
      }
      if (Advance(kPosted, kRunning)) {
        if (job_.callers_cpu >= 0 && job_.callers_cpu == sched_getcpu()) {
          LeaveCpu(job_.callers_cpu, job_.stride);
        }
        if (FloatMode() != job_.float_mode) SetFloatMode(job_.float_mode);
        job_.Run();
        Publish(kIdle, /*sleeping=*/kAwaited);
      } else if (state() == kStopped) {
        return;
      }
    }
  }

  State state() const { return state_.load(std::memory_order_acquire); }

  bool Advance(State from, State to) {
    return state_.compare_exchange_strong(from, to, std::memory_order_acq_rel);
  }

  // Enters `next`, and wakes the other side if it was `sleeping`.
  void Publish(State next, State sleeping) {
    if (state_.exchange(next, std::memory_order_acq_rel) == sleeping) {
      Futex(FUTEX_WAKE_PRIVATE, INT_MAX);
    }
  }

  void Futex(int operation, std::uint32_t value) {
    syscall(SYS_futex, &state_, operation, value, nullptr, nullptr, 0);
  }

  std::atomic<State> state_;
  Job job_;
  pthread_t thread_;
};

// The CPUs' worth of time that a container grants, rounded up.
long CpuQuota() {
  std::FILE* file = std::fopen("/sys/fs/cgroup/cpu.max", "re");
  if (file == nullptr) return LONG_MAX;
  char text[64] = {};
  const bool read = std::fgets(text, sizeof text, file) != nullptr;
  std::fclose(file);
  char* rest = text;
  const long quota = std::strtol(text, &rest, 10);  // 0 for "max".
  const long period = std::strtol(rest, nullptr, 10);
  return read && quota > 0 && period > 0 ? (quota - 1) / period + 1 : LONG_MAX;
}

std::int32_t DefaultThreadCount() {
  const char* setting = std::getenv("KILN_NUM_THREADS");
  long threads = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  if (threads <= 0) {
    cpu_set_t cpus;
    threads = sched_getaffinity(getpid(), sizeof cpus, &cpus) == 0
                  ? CPU_COUNT(&cpus)
                  : sysconf(_SC_NPROCESSORS_ONLN);
    threads = std::min(threads, CpuQuota());
  }
  return static_cast<std::int32_t>(std::clamp<long>(threads, 1, kMaxThreads));
}

// Constant-initialised and never destroyed, so it is usable at any time.
struct Pool {
  kiln_context context;
  std::atomic<bool> initialized;
  // Whoever sets `busy` owns the fields after it.
  alignas(128) std::atomic<bool> busy;
  Worker* workers;
  std::int32_t started;
};
Pool pool = {};

// Returns how many of the `wanted` workers are running.
std::int32_t StartWorkers(std::int32_t wanted) {
  if (pool.started >= wanted) return wanted;
  if (pool.workers == nullptr) {
    pool.workers = new (std::nothrow)
        Worker[static_cast<std::size_t>(pool.context.threads - 1)];
    if (pool.workers == nullptr) return 0;
  }
  while (pool.started < wanted && pool.workers[pool.started].Start()) {
    ++pool.started;
  }
  return pool.started;
}

void ParallelFor(void* /*user*/, std::int32_t count,
                 void (*body)(void*, std::int32_t), void* closure) {
  Job job = {body,  closure,     /*first=*/0,       /*stride=*/1,
             count, FloatMode(), /*callers_cpu=*/-1};
  const std::int32_t wanted = std::min(count, pool.context.threads) - 1;
  if (wanted <= 0 || pool.busy.exchange(true, std::memory_order_acquire)) {
    job.Run();
    return;
  }
  const std::int32_t helpers = StartWorkers(wanted);
  job.stride = helpers + 1;
  job.callers_cpu = sched_getcpu();
  for (std::int32_t i = 0; i < helpers; ++i) {
    job.first = i + 1;
    pool.workers[i].Post(job);
  }
  job.first = 0;
  job.Run();
  for (std::int32_t i = 0; i < helpers; ++i) pool.workers[i].TakeBack();
  for (std::int32_t i = 0; i < helpers; ++i) pool.workers[i].Join();
  pool.busy.store(false, std::memory_order_release);
}

// A child process has none of its parent's threads.
void ForgetWorkers() {
  pool.started = 0;
  pool.busy.store(false, std::memory_order_relaxed);
}

// Runs at exit and at dlclose, which must leave no thread in this code. The
// pool stays busy, so that later calls run on their own thread.
[[gnu::destructor]] void StopWorkers() {
  if (pool.busy.exchange(true, std::memory_order_acquire)) return;
  while (pool.started > 0) pool.workers[--pool.started].Stop();
  delete[] pool.workers;
  pool.workers = nullptr;
}

void Initialize() {
  pool.context = {DefaultThreadCount(), ParallelFor, nullptr};
  pthread_atfork(nullptr, nullptr, ForgetWorkers);
  pool.initialized.store(true, std::memory_order_release);
}

}  // namespace
}  // namespace kiln::internal

const kiln_context* kiln_default_context() {
  using kiln::internal::pool;
  if (!pool.initialized.load(std::memory_order_acquire)) {
    // Unlike the guard of a local static, this survives a fork part-way
    // through.
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, kiln::internal::Initialize);
  }
  return &pool.context;
}
