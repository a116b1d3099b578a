#ifndef KILN_GENERATOR_WORKER_PROTOCOL_H_
#define KILN_GENERATOR_WORKER_PROTOCOL_H_

// What a tuner and its worker say to each other. A message is its length and
// then its fields: integers of 8 bytes, little-endian, and strings, each after
// its length. A request starts with a Request and the seconds after which the
// worker should give up and exit, and gets one reply.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "generator/worker/harness.h"

namespace kiln {

// Changes with the protocol.
inline constexpr std::string_view kWorkerGreeting = "kiln worker 2";

enum class Request : uint8_t {
  // threads or 0, whether to look for a GPU
  // -> kWorkerGreeting, uname's machine, the CPU's name, threads, the GPU's
  //    name, its capability or 0, count, count x (symbol, address)
  kHello,
  kBind,     // CallData ->
  kReserve,  // bytes -> the address of memory for code, or 0
  kLoad,     // address, bytes to put there ->
  kRelease,  // address, bytes ->
  // entry point, workspace bytes -> Outcome, the bytes of each output, then
  // inout
  kRun,
  // entry point, workspace bytes, budget in ns, other bytes -> Outcome
  kTime,
};

// Fields are taken in the order in which they were put. Taking more than there
// is gives zeros.
class Message {
 public:
  Message() = default;
  explicit Message(std::string fields) : fields_(std::move(fields)) {}

  Message& Put(int64_t integer);
  Message& Put(std::string_view text);
  Message& Put(const CallData& data);
  Message& Put(const Outcome& outcome);

  int64_t TakeInteger();
  std::string TakeString();
  CallData TakeCallData();
  Outcome TakeOutcome();

  // The message as it is sent.
  std::string Framed() const;

 private:
  std::string fields_;
  size_t taken_ = 0;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_WORKER_PROTOCOL_H_
