#ifndef KILN_TARGETS_COMMON_LLVM_MODULE_H_
#define KILN_TARGETS_COMMON_LLVM_MODULE_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace llvm {
class LLVMContext;
class Module;
class TargetMachine;
}  // namespace llvm

namespace kiln {

enum class CodeFormat : uint8_t {
  kObject,
  kAssembly,  // PTX for CUDA
  kLlvmIr,    // after the passes
};

// Registers the targets with LLVM. Any thread may call it, any number of times.
void InitializeLlvm();

// An LLVM module being built for x86-64, AArch64 or NVPTX. Each has its own
// context, so different threads may work on different modules.
class LlvmModule {
 public:
  // A function's own "target-cpu" and "target-features" override these.
  LlvmModule(const std::string& triple, const std::string& cpu,
             const std::string& features);
  ~LlvmModule();

  llvm::Module& get() { return *module_; }

  // Verifies the module, cleans it up and generates code; call it once. The
  // passes make registers of small buffers, share common subexpressions and
  // hoist invariants. They never vectorise or unroll, and inline only functions
  // marked `alwaysinline`.
  absl::StatusOr<std::string> Compile(CodeFormat format);

 private:
  std::unique_ptr<llvm::LLVMContext> context_;
  std::unique_ptr<llvm::TargetMachine> machine_;
  std::unique_ptr<llvm::Module> module_;
};

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_LLVM_MODULE_H_
