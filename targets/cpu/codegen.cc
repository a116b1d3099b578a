#include "targets/cpu/codegen.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "ir/array.h"
#include "llvm/AsmParser/Parser.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/SourceMgr.h"
#include "runtime/kiln_abi.h"
#include "targets/common/llvm/module.h"
#include "targets/cpu/constant_pool.h"
#include "targets/cpu/emit_program.h"
#include "targets/cpu/machine.h"
#include "targets/cpu/stack_meter.h"
#include "targets/cpu/support.h"

namespace kiln::cpu {
namespace {

using llvm::Value;

// Code reaches its constants through signed 32-bit offsets.
constexpr int64_t kMaxConstantBytes = int64_t{1920} << 20;

// What the probe finds is a set of machines, and this bit, so it is never 0.
constexpr uint32_t kProbed = 1U << 30U;

uint32_t BitOf(const Machine& machine) {
  return 1U << static_cast<uint32_t>(
             std::ranges::find(Machines(), machine.name, &Machine::name) -
             Machines().begin());
}

class LibraryEmitter {
 public:
  LibraryEmitter(llvm::Module& module, const Library& library)
      : module_(module), library_(library), b_(module.getContext()) {
    const std::string support = SupportCode(library.architecture);
    llvm::SMDiagnostic error;
    CHECK(
        !llvm::parseAssemblyInto({support, "support"}, &module, nullptr, error))
        << error.getLineNo() << ": " << error.getMessage().str();

    llvm::Type* stand_in =
        llvm::ArrayType::get(b_.getInt8Ty(), ConstantPool::kAlignment);
    constants_ = AddGlobal("kiln.constants",
                           llvm::Constant::getNullValue(stand_in), true);
    constants_->setExternallyInitialized(true);
    constants_->setSection(ConstantPool::kSection);
    constants_->setAlignment(llvm::Align(ConstantPool::kAlignment));
    runnable_ = AddGlobal("kiln.runnable", b_.getInt32(0), false);
    probe_ = EmitProbe();
  }

  absl::Status Emit() {
    // All are declared first, since one may be another's extern.
    std::vector<std::string> symbols;
    for (const Function& f : library_.functions) symbols.push_back(f.symbol);
    for (const Forwarder& f : library_.forwarders) symbols.push_back(f.symbol);
    for (const std::string& symbol : symbols) {
      if (module_.getNamedValue(symbol) != nullptr) {
        return absl::InvalidArgumentError(
            absl::StrCat("the symbol `", symbol, "` is defined twice"));
      }
      AddFunction(module_, symbol, EntryType(module_.getContext()),
                  llvm::GlobalValue::ExternalLinkage);
    }
    for (const Function& function : library_.functions) EmitEntry(function);
    for (const Forwarder& forwarder : library_.forwarders) EmitEntry(forwarder);
    if (pool_.bytes() > kMaxConstantBytes) {
      return absl::InvalidArgumentError(
          absl::StrCat("the constants take ", pool_.bytes() >> 20,
                       " MiB and one object holds ", kMaxConstantBytes >> 20,
                       " MiB; pass the largest as arguments"));
    }
    return absl::OkStatus();
  }

  const ConstantPool& pool() const { return pool_; }

 private:
  llvm::GlobalVariable* AddGlobal(const std::string& name,
                                  llvm::Constant* value, bool is_constant) {
    return new llvm::GlobalVariable(module_, value->getType(), is_constant,
                                    llvm::GlobalValue::PrivateLinkage, value,
                                    name);
  }

  llvm::Constant* AddressOf(const Array& array) {
    return llvm::ConstantExpr::getGetElementPtr(b_.getInt8Ty(), constants_,
                                                b_.getInt64(pool_.Add(array)));
  }

  llvm::BasicBlock* AddBlock(llvm::Function* function) {
    return llvm::BasicBlock::Create(module_.getContext(), "", function);
  }

  // Fills in runnable_. Threads that race to do so store the same value.
  llvm::Function* EmitProbe() {
    llvm::Function* probe = AddFunction(
        module_, "kiln.probe", llvm::FunctionType::get(b_.getVoidTy(), false));
    probe->addFnAttr(llvm::Attribute::Cold);
    b_.SetInsertPoint(AddBlock(probe));
    const auto vector = [&](const Features& features) {
      return llvm::ConstantDataVector::get(b_.getContext(),
                                           llvm::ArrayRef(features));
    };
    Value* features = vector(library_.assumed_features.value_or(Features{}));
    if (!library_.assumed_features) {
      Value* words = b_.CreateAlloca(features->getType());
      b_.CreateStore(features, words);
      b_.CreateCall(module_.getFunction(kFeaturesFunction), {words});
      features = b_.CreateLoad(features->getType(), words);
    }
    Value* runnable = b_.getInt32(kProbed);
    for (const Machine& machine : Machines()) {
      if (machine.architecture != library_.architecture) continue;
      Value* missing = b_.CreateOrReduce(
          b_.CreateAnd(b_.CreateNot(features), vector(machine.needs)));
      runnable =
          b_.CreateSelect(b_.CreateIsNull(missing),
                          b_.CreateOr(runnable, BitOf(machine)), runnable);
    }
    b_.CreateStore(runnable, runnable_)
        ->setAtomic(llvm::AtomicOrdering::Monotonic);
    b_.CreateRetVoid();
    return probe;
  }

  // Returns what `callee` does, given the current function's arguments.
  void Forward(llvm::FunctionCallee callee, Value* extra = nullptr) {
    std::vector<Value*> arguments;
    for (llvm::Argument& argument : b_.GetInsertBlock()->getParent()->args()) {
      arguments.push_back(&argument);
    }
    if (extra != nullptr) arguments.push_back(extra);
    llvm::CallInst* call = b_.CreateCall(callee, arguments);
    call->setTailCall();
    b_.CreateRet(call);
  }

  // Starts the block that runs if `bit` is set; returns the one for if not.
  llvm::BasicBlock* IfBit(Value* bits, uint32_t bit) {
    llvm::Function* function = b_.GetInsertBlock()->getParent();
    llvm::BasicBlock* set = AddBlock(function);
    llvm::BasicBlock* clear = AddBlock(function);
    b_.CreateCondBr(b_.CreateIsNotNull(b_.CreateAnd(bits, bit)), set, clear);
    b_.SetInsertPoint(set);
    return clear;
  }

  void EmitEntry(const Function& function) {
    std::vector<const Variant*> variants;
    for (const Variant& variant : function.variants) {
      CHECK(variant.machine->architecture == library_.architecture);
      variants.push_back(&variant);
    }
    std::ranges::stable_sort(variants, std::greater<>(), [](const Variant* v) {
      return BitOf(*v->machine);
    });

    llvm::Function* entry = module_.getFunction(function.symbol);
    b_.SetInsertPoint(AddBlock(entry));
    llvm::LoadInst* runnable = b_.CreateLoad(b_.getInt32Ty(), runnable_);
    runnable->setAtomic(llvm::AtomicOrdering::Monotonic);
    for (const Variant* variant : variants) {
      std::vector<llvm::Constant*> constants;
      for (const Array& array : variant->program.constants) {
        constants.push_back(AddressOf(array));
      }
      llvm::BasicBlock* next = IfBit(runnable, BitOf(*variant->machine));
      Forward(EmitProgram(
          module_, absl::StrCat(function.symbol, ".", variant->machine->name),
          variant->program, *variant->machine, constants, kernels_));
      b_.SetInsertPoint(next);
    }
    // Last, so that later calls pay for one test.
    llvm::BasicBlock* first_call = IfBit(runnable, kProbed);
    b_.CreateRet(b_.getInt32(KILN_UNSUPPORTED_CPU));
    b_.SetInsertPoint(first_call);
    b_.CreateCall(probe_);
    Forward(entry);
  }

  void EmitEntry(const Forwarder& forwarder) {
    llvm::Type* pointer = b_.getPtrTy();
    const auto declare = [&](const std::string& name) {
      return module_.getOrInsertFunction(name, b_.getInt32Ty(), pointer,
                                         pointer, pointer, pointer);
    };
    std::vector<llvm::Constant*> table;
    for (const auto& item : forwarder.table) {
      const auto* name = std::get_if<std::string>(&item);
      table.push_back(name != nullptr ? llvm::cast<llvm::Constant>(
                                            declare(*name).getCallee())
                                      : AddressOf(std::get<Array>(item)));
    }
    b_.SetInsertPoint(AddBlock(module_.getFunction(forwarder.symbol)));
    Forward(declare(forwarder.callee),
            AddGlobal("kiln.table",
                      llvm::ConstantArray::get(
                          llvm::ArrayType::get(pointer, table.size()), table),
                      true));
  }

  llvm::Module& module_;
  const Library& library_;
  llvm::IRBuilder<> b_;
  ConstantPool pool_;
  KernelCache kernels_;
  llvm::GlobalVariable* constants_ = nullptr;
  llvm::GlobalVariable* runnable_ = nullptr;  // 0 until the first call
  llvm::Function* probe_ = nullptr;
};

}  // namespace

absl::StatusOr<std::string> GenerateCode(const Library& library,
                                         CodeFormat format,
                                         std::vector<int64_t>* stack_bytes) {
  // The code that chooses a variant must run on any CPU of the architecture.
  const Machine& first = *std::ranges::find(Machines(), library.architecture,
                                            &Machine::architecture);
  LlvmModule module(
      std::string(first.llvm_triple),
      library.architecture == Architecture::kX86 ? "x86-64" : "generic", "");
  LibraryEmitter emitter(module.get(), library);
  if (absl::Status status = emitter.Emit(); !status.ok()) return status;
  StackMeter meter(module.get());
  absl::StatusOr<std::string> code = module.Compile(format);
  if (!code.ok() || format != CodeFormat::kObject) return code;
  emitter.pool().AppendTo(*code);
  if (stack_bytes == nullptr) return code;
  for (const Function& function : library.functions) {
    int slots = 1;
    for (const Variant& variant : function.variants) {
      slots = std::max(slots, variant.program.slots);
    }
    stack_bytes->push_back(
        meter.Bytes(*module.get().getFunction(function.symbol), slots));
  }
  return code;
}

}  // namespace kiln::cpu
