#ifndef KILN_IR_PROGRAM_H_
#define KILN_IR_PROGRAM_H_

// A whole function, lowered for one target: kernels, and the calls of them with
// all memory planned.

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "ir/array.h"
#include "ir/expr.h"
#include "ir/loops.h"

namespace kiln {

struct Address {
  enum class Space : uint8_t {
    kArgument,   // buffers[index] of the C call
    kConstant,   // Program::constants[index]
    kWorkspace,  // the shared part of the workspace
  } space = Space::kWorkspace;
  int index = 0;
  // Bytes. It may use sizes and the variables of enclosing repeats.
  Expr offset = Index(0);
};

struct KernelCall {
  std::string task;
  int kernel = 0;
  std::vector<Address> arguments;
  std::vector<Expr> sizes;
};

// A result other than 0 ends the call with a failed status.
struct ExternCall {
  std::string symbol;
  std::vector<Address> arguments;
};

// The two ranges do not overlap.
struct Copy {
  Address from;
  Address to;
  Expr bytes;
};

struct Action;

// Runs `body` for each value of `var`, up to its limit.
struct Repeat {
  Expr var;
  std::vector<Action> body;
};

struct Action {
  std::variant<KernelCall, ExternCall, Copy, Repeat> op;
};

// The workspace is, from its first 64-byte boundary, `shared_bytes` and then
// `slots` times `slot_bytes`. Both are multiples of 64.
struct Program {
  // The tensors in the C call's `buffers`; a pointer to each size follows them.
  int buffers = 0;
  // kSize nodes. A value outside their bounds is an error status.
  std::vector<Expr> sizes;
  // No two alike. Calls give them their constants, so `values` there is unused.
  std::vector<Kernel> kernels;
  std::vector<Array> constants;
  std::vector<Action> actions;
  int64_t shared_bytes = 0;
  int64_t slot_bytes = 0;
  int slots = 1;  // also the most threads that it uses

  // What a caller provides, at any alignment.
  int64_t workspace_bytes() const {
    const int64_t used = shared_bytes + slots * slot_bytes;
    return used == 0 ? 0 : used + 63;
  }
};

}  // namespace kiln

#endif  // KILN_IR_PROGRAM_H_
