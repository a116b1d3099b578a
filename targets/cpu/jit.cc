#include "targets/cpu/jit.h"

#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "llvm-c/Core.h"
#include "llvm-c/Error.h"
#include "llvm-c/LLJIT.h"
#include "llvm-c/Orc.h"
#include "targets/common/llvm/module.h"

namespace kiln::cpu {
namespace {

// Consumes `error`, which is not null.
std::string MessageOf(LLVMErrorRef error) {
  char* text = LLVMGetErrorMessage(error);
  std::string message = text;
  LLVMDisposeErrorMessage(text);
  return message;
}

absl::Status Failure(std::string_view message) {
  return absl::FailedPreconditionError(
      absl::StrCat("cannot load the object: ", message));
}

}  // namespace

struct LoadedObject::State {
  ~State() {
    if (jit != nullptr) LLVMConsumeError(LLVMOrcDisposeLLJIT(jit));
  }

  LLVMOrcLLJITRef jit = nullptr;
  // The linker's own complaint, which says more than the failed lookup.
  std::string link_error;
};

absl::StatusOr<LoadedObject> LoadedObject::Load(
    std::string_view object, const std::map<std::string, void*>& externs) {
  InitializeLlvm();
  auto state = std::make_shared<State>();
  if (LLVMErrorRef error = LLVMOrcCreateLLJIT(&state->jit, nullptr)) {
    return Failure(MessageOf(error));
  }
  LLVMOrcExecutionSessionSetErrorReporter(
      LLVMOrcLLJITGetExecutionSession(state->jit),
      [](void* message, LLVMErrorRef error) {
        *static_cast<std::string*>(message) = MessageOf(error);
      },
      &state->link_error);

  LLVMOrcJITDylibRef library = LLVMOrcLLJITGetMainJITDylib(state->jit);
  for (const auto& [name, address] : externs) {
    LLVMOrcCSymbolMapPair symbol = {
        LLVMOrcLLJITMangleAndIntern(state->jit, name.c_str()),
        {reinterpret_cast<uintptr_t>(address),
         {LLVMJITSymbolGenericFlagsExported, 0}}};
    // Cannot fail: the names are distinct and the library is empty.
    LLVMCantFail(
        LLVMOrcJITDylibDefine(library, LLVMOrcAbsoluteSymbols(&symbol, 1)));
  }
  if (LLVMErrorRef error = LLVMOrcLLJITAddObjectFile(
          state->jit, library,
          LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(),
                                                    object.size(), "kiln"))) {
    return Failure(MessageOf(error));
  }
  return LoadedObject(std::move(state));
}

absl::StatusOr<EntryPoint> LoadedObject::Find(const std::string& symbol) const {
  LLVMOrcExecutorAddress address = 0;
  if (LLVMErrorRef error =
          LLVMOrcLLJITLookup(state_->jit, &address, symbol.c_str())) {
    const std::string message = MessageOf(error);
    return Failure(state_->link_error.empty() ? message : state_->link_error);
  }
  return std::bit_cast<EntryPoint>(address);
}

}  // namespace kiln::cpu
