#ifndef KILN_GENERATOR_EMIT_LIBRARY_H_
#define KILN_GENERATOR_EMIT_LIBRARY_H_

// What a compiled library looks like from outside: the input of the header and
// the manifest.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"

namespace kiln {

struct ArgumentInfo {
  std::string name;  // as the source spelt it
  DType type = DType::kF32;
  std::vector<Expr> shape;
  bool inout = false;
};

struct TaskInfo {
  std::string name;
  std::string key;
  std::string target;
  std::string source;     // "record", "fixed", "default" or "extern"
  std::string note = {};  // anything else worth knowing; left out if empty
};

// A C function, as runtime/kiln_abi.h describes it.
struct EntryPoint {
  std::string symbol;
  int64_t workspace_bytes = 0;
  int64_t stack_bytes = 0;  // for a CPU, once its code is generated
};

struct FunctionInfo {
  std::string name;         // as the source spelt it
  std::string identifier;   // its C++ name
  std::vector<Expr> sizes;  // kSize nodes, in the order of `buffers`
  std::vector<ArgumentInfo> inputs;
  std::vector<ArgumentInfo> outputs;
  std::optional<EntryPoint> cpu;
  std::optional<EntryPoint> cuda;
  // False if no CPU variant uses its context. The C++ wrapper then does not
  // fetch the shared pool.
  bool parallel = true;
  std::vector<TaskInfo> tasks;
};

struct LibraryInfo {
  std::string cpp_namespace;
  // An identifier that no library with another label has.
  std::string unique_name;
  // `int symbol(void)` loads the CUDA code of all functions into the current
  // context. Empty without CUDA.
  std::string cuda_load_symbol;
  std::vector<FunctionInfo> functions;

  // The rest are set only if weights are external. The hash of their file's
  // layout, and the macro that stands for it.
  std::optional<uint64_t> weights_layout;
  std::string weights_layout_macro;
  // Copies them to the device. Empty without CUDA.
  std::string cuda_upload_symbol;
};

// The flags of the same names. Only `name` is required.
struct LibraryOptions {
  std::string name;
  std::string cpp_namespace = {};  // --namespace
  std::string c_prefix = {};
  std::string label = {};
  // Which entry points each function has.
  bool cpu = true;
  bool cuda = false;
  bool external_weights = false;
};

// Describes the signatures of `functions`, in order, and gives out identifiers
// and symbols that do not collide. The caller then fills in what compiling
// tells: `workspace_bytes`, `parallel`, `tasks` and the value of
// `weights_layout`. A namespace or prefix that is not valid C++ is an
// InvalidArgument error.
absl::StatusOr<LibraryInfo> DescribeLibrary(
    const LibraryOptions& options, std::span<const Function> functions);

}  // namespace kiln

#endif  // KILN_GENERATOR_EMIT_LIBRARY_H_
