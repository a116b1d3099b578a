#ifndef KILN_TARGETS_CPU_CODEGEN_H_
#define KILN_TARGETS_CPU_CODEGEN_H_

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/array.h"
#include "ir/program.h"
#include "targets/common/llvm/module.h"
#include "targets/cpu/machine.h"

namespace kiln::cpu {

// A program, and the instructions to compile it to. Any program compiles for
// any machine: vectors that are too wide for it are split, so a schedule for
// AVX-512 can be tested on a CPU that has only AVX2.
struct Variant {
  const Machine* machine = nullptr;
  Program program;
};

// An entry point with the C ABI of runtime/kiln_abi.h. A call runs the fastest
// variant that the CPU supports, or returns KILN_UNSUPPORTED_CPU.
struct Function {
  std::string symbol;
  std::vector<Variant> variants;  // at least one, in any order
};

// An entry point that hands its work to the runtime, as CUDA's do:
//   int symbol(void* a, void* b, void* c) { return callee(a, b, c, table); }
struct Forwarder {
  std::string symbol;
  std::string callee;
  // An array of pointers: each to read-only bytes, 64-byte aligned, or to the
  // external function with the given name.
  std::vector<std::variant<Array, std::string>> table;
};

struct Library {
  Architecture architecture = Architecture::kX86;  // that of every variant
  std::vector<Function> functions;
  std::vector<Forwarder> forwarders;
  // For tests: what the object takes the CPU's features to be, without asking.
  std::optional<Features> assumed_features;
};

// One relocatable, position-independent ELF object, or its text. It needs only
// memcpy, memset and the symbols that `library` names. Equal constants are
// stored once; the text forms leave their values out.
//
// For an object, `stack_bytes` gets a bound on the stack that each of the
// library's `functions` uses, as StackMeter::Bytes defines it.
absl::StatusOr<std::string> GenerateCode(
    const Library& library, CodeFormat format = CodeFormat::kObject,
    std::vector<int64_t>* stack_bytes = nullptr);

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_CODEGEN_H_
