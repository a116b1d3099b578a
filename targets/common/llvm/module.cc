#include "targets/common/llvm/module.h"

#include <memory>
#include <string>

#include "absl/base/call_once.h"
#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "llvm-c/Target.h"
#include "llvm-c/Transforms/PassBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Target/TargetMachine.h"

namespace kiln {
namespace {

// InstCombine is left out: lowering has done its algebra, and it would undo the
// chosen order of address arithmetic and the chosen shuffles.
constexpr char kPasses[] =
    "always-inline,"
    "function("
    // Before early-cse, which merges loads only once no store lies between.
    "sroa,early-cse<memssa>,adce,simplifycfg,loop-mssa(licm),"
    // Merges what licm hoisted from sibling loops.
    "early-cse),"
    "deadargelim,globaldce";

void InitializeTargets() {
#define KILN_INITIALIZE(target)         \
  LLVMInitialize##target##TargetInfo(); \
  LLVMInitialize##target##Target();     \
  LLVMInitialize##target##TargetMC();   \
  LLVMInitialize##target##AsmPrinter()
  KILN_INITIALIZE(X86);
  KILN_INITIALIZE(AArch64);
  KILN_INITIALIZE(NVPTX);
#undef KILN_INITIALIZE
  LLVMInitializeX86AsmParser();  // for the probe's cpuid
}

// Through the C interface, whose header compiles in no time.
void RunPasses(llvm::Module& module, llvm::TargetMachine& machine) {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error =
      LLVMRunPasses(llvm::wrap(&module), kPasses,
                    reinterpret_cast<LLVMTargetMachineRef>(&machine), options);
  CHECK(error == nullptr) << LLVMGetErrorMessage(error);
  LLVMDisposePassBuilderOptions(options);
}

}  // namespace

void InitializeLlvm() {
  static absl::once_flag once;
  absl::call_once(once, InitializeTargets);
}

LlvmModule::LlvmModule(const std::string& triple, const std::string& cpu,
                       const std::string& features)
    : context_(std::make_unique<llvm::LLVMContext>()),
      module_(std::make_unique<llvm::Module>("kiln", *context_)) {
  InitializeLlvm();
  const llvm::Triple parsed(triple);
  std::string error;
  const llvm::Target* target =
      llvm::TargetRegistry::lookupTarget(parsed, error);
  CHECK(target != nullptr) << error;
  machine_.reset(target->createTargetMachine(parsed, cpu, features, {},
                                             llvm::Reloc::PIC_));
  module_->setTargetTriple(parsed);
  module_->setDataLayout(machine_->createDataLayout());
}

LlvmModule::~LlvmModule() = default;

absl::StatusOr<std::string> LlvmModule::Compile(CodeFormat format) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  if (llvm::verifyModule(*module_, &stream)) {
    return absl::InternalError(
        absl::StrCat("generated invalid LLVM IR: ", std::string(bytes)));
  }
  RunPasses(*module_, *machine_);
  if (format == CodeFormat::kLlvmIr) {
    module_->print(stream, nullptr);
    return std::string(bytes);
  }
  llvm::legacy::PassManager passes;
  if (machine_->addPassesToEmitFile(
          passes, stream, nullptr,
          format == CodeFormat::kObject
              ? llvm::CodeGenFileType::ObjectFile
              : llvm::CodeGenFileType::AssemblyFile)) {
    return absl::InvalidArgumentError("this target has no object format");
  }
  passes.run(*module_);
  return std::string(bytes);
}

}  // namespace kiln
