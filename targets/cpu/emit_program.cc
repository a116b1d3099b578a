#include "targets/cpu/emit_program.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "ir/cache_line.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/loops.h"
#include "ir/program.h"
#include "ir/visit.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/Module.h"
#include "runtime/kiln_abi.h"
#include "targets/common/llvm/emitter.h"
#include "targets/cpu/instructions.h"
#include "targets/cpu/machine.h"
#include "targets/cpu/support.h"

namespace kiln::cpu {
namespace {

using llvm::Value;

bool HasOp(const Stmt& body, Op op) {
  bool found = false;
  Visit(body, [&](const StmtNode& stmt) {
    for (const Expr e : ExprsOf(stmt)) found = found || !Collect(e, op).empty();
  });
  return found;
}

llvm::Function* AddFunctionFor(llvm::Module& module, const Machine& machine,
                               const std::string& name,
                               llvm::FunctionType* type) {
  llvm::Function* function = AddFunction(module, name, type);
  function->addFnAttr("target-cpu", machine.llvm_cpu);
  function->addFnAttr("target-features", machine.llvm_features);
  const std::string bits = absl::StrCat(8 * machine.vector_bytes);
  function->addFnAttr("min-legal-vector-width", bits);
  function->addFnAttr("prefer-vector-width", bits);
  return function;
}

llvm::FunctionType* VoidFunctionOf(std::span<Value* const> arguments) {
  std::vector<llvm::Type*> types;
  for (const Value* argument : arguments) types.push_back(argument->getType());
  return llvm::FunctionType::get(llvm::Type::getVoidTy(types[0]->getContext()),
                                 types, /*isVarArg=*/false);
}

// A kernel being emitted. It becomes one function, and one more for each of its
// parallel loops. Only a parameter can be `noalias`, so every buffer is one:
//   (status, context, slots, arguments..., values..., scratch buffers...)
// `status` is an i32 that a bad index sets, `slots` is the first scratch slot,
// and the values are those of the names in scope. A parallel loop's function
// ends with the range of turns to run.
struct KernelCode {
  const Kernel& kernel;
  const Program& program;
  const Machine& machine;
  std::string name;
  ScratchPlan scratch = PlanScratch(kernel.body);
};
enum Parameter : uint8_t { kStatus, kContext, kSlots, kFirstArgument };

// Appends the address of each scratch buffer in `slot`.
void AddScratch(llvm::IRBuilder<>& b, const ScratchPlan& plan, Value* slot,
                std::vector<Value*>& arguments) {
  for (const auto& [name, offset] : plan.offsets) {
    arguments.push_back(b.CreatePtrAdd(slot, b.getInt64(offset)));
  }
}

class KernelEmitter : public Emitter {
 public:
  // `names` are those whose values follow the kernel's arguments.
  KernelEmitter(llvm::Function* function, const KernelCode& code,
                const std::vector<Expr>& names)
      : Emitter(function, OptionsFor(code.machine)),
        function_(function),
        code_(code),
        bad_index_(EmitStackSlot(builder().getInt1Ty(), 1)) {
    builder().CreateStore(builder().getFalse(), bad_index_);
    llvm::Argument* next = function->getArg(kSlots);
    const auto bind_next = [&](const std::string& buffer, int alignment) {
      (++next)->addAttr(llvm::Attribute::NoAlias);
      next->setName(buffer);
      BindBuffer(buffer, next, alignment);
    };
    for (const KernelArgument& argument : code.kernel.arguments) {
      const bool ours = argument.role == KernelArgument::Role::kConstant ||
                        argument.role == KernelArgument::Role::kTemporary;
      bind_next(argument.buffer.name,
                ours ? kCacheLineBytes : ByteSize(argument.buffer.type));
    }
    for (const Expr name : names) Bind(name, ++next);
    for (const auto& [name, offset] : code.scratch.offsets) {
      bind_next(name, kCacheLineBytes);
    }
  }

  void Finish() {
    llvm::IRBuilder<>& b = builder();
    EmitIf(b.CreateLoad(b.getInt1Ty(), bad_index_), [&] {
      b.CreateStore(b.getInt32(KILN_BAD_INDEX), function_->getArg(kStatus))
          ->setAtomic(llvm::AtomicOrdering::Monotonic);
    });
    b.CreateRetVoid();
  }

 private:
  Value* EmitForTarget(Expr e) override {
    return EmitInstructions(*this, code_.machine, e);
  }

  void EmitForTarget(const StmtNode& stmt) override {
    llvm::IRBuilder<>& b = builder();
    if (stmt.kind == StmtKind::kPrefetch) {
      // A read of data, not soon enough to be worth room in the first cache.
      b.CreateIntrinsic(llvm::Intrinsic::prefetch, {b.getPtrTy()},
                        {EmitAddress(stmt.access), b.getInt32(0), b.getInt32(2),
                         b.getInt32(1)});
    } else if (stmt.kind == StmtKind::kAllocate) {
      CHECK(stmt.buffer.memory == Memory::kScratch) << stmt.buffer.name;
      Fence(stmt.buffer);
      Emit(stmt.body[0]);
      Fence(stmt.buffer);
    } else {
      CHECK(stmt.kind == StmtKind::kFor && stmt.loop == LoopKind::kParallel)
          << "a GPU statement in " << code_.name;
      EmitParallel(stmt);
    }
  }

  void ReportBadIndex(Value* bad) override {
    llvm::IRBuilder<>& b = builder();
    b.CreateStore(b.CreateOr(b.CreateLoad(b.getInt1Ty(), bad_index_), bad),
                  bad_index_);
  }

  // Scratch buffers that are never alive together may share bytes, whatever
  // `noalias` says. This keeps each one's accesses inside its lifetime.
  void Fence(const Buffer& buffer) {
    Value* pointer = BufferPointer(buffer.name);
    builder()
        .CreateCall(
            llvm::InlineAsm::get(VoidFunctionOf({&pointer, 1}), "",
                                 "r,~{memory}", /*hasSideEffects=*/true),
            {pointer})
        ->setDoesNotThrow();
  }

  void EmitParallel(const StmtNode& loop) {
    llvm::IRBuilder<>& b = builder();
    std::vector<Value*> captured;
    for (size_t i = 0; i < kFirstArgument + code_.kernel.arguments.size();
         ++i) {
      captured.push_back(function_->getArg(i));
    }
    std::vector<Expr> names;
    for (const auto& [name, value] : Bindings()) {
      names.push_back(name);
      captured.push_back(value);
    }
    auto* fields = llvm::StructType::get(b.getContext(),
                                         VoidFunctionOf(captured)->params());
    Value* closure = EmitStackSlot(fields, kCacheLineBytes);
    for (size_t i = 0; i < captured.size(); ++i) {
      b.CreateAlignedStore(captured[i], b.CreateStructGEP(fields, closure, i),
                           llvm::Align(1));
    }
    b.CreateCall(function_->getParent()->getFunction(kParallelFunction),
                 {function_->getArg(kContext), b.getInt64(code_.program.slots),
                  Emit(loop.value), Outline(loop, fields, names), closure});
  }

  // The `run` of kParallelFunction, which unpacks a closure of `fields`.
  llvm::Function* Outline(const StmtNode& loop, llvm::StructType* fields,
                          const std::vector<Expr>& names) {
    llvm::Module& module = *function_->getParent();
    llvm::IRBuilder<> b(module.getContext());
    llvm::Type* i64 = b.getInt64Ty();
    llvm::Function* run = AddFunctionFor(
        module, code_.machine, code_.name + ".run",
        llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), i64, i64, i64},
                                false));
    b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", run));
    std::vector<Value*> arguments;
    for (unsigned i = 0; i < fields->getNumElements(); ++i) {
      arguments.push_back(b.CreateAlignedLoad(
          fields->getElementType(i),
          b.CreateStructGEP(fields, run->getArg(0), i), llvm::Align(1)));
    }
    Value* offset =
        b.CreateMul(run->getArg(1), b.getInt64(code_.program.slot_bytes));
    AddScratch(b, code_.scratch, b.CreatePtrAdd(arguments[kSlots], offset),
               arguments);
    arguments.insert(arguments.end(), {run->getArg(2), run->getArg(3)});
    llvm::Function* turns =
        AddFunctionFor(module, code_.machine, code_.name + ".turns",
                       VoidFunctionOf(arguments));
    b.CreateCall(turns, arguments);
    b.CreateRetVoid();

    KernelEmitter inner(turns, code_, names);
    inner.EmitLoop(turns->arg_end() - 2, turns->arg_end() - 1,
                   [&](Value* turn) {
                     inner.Bind(loop.var, turn);
                     inner.Emit(loop.body[0]);
                   });
    inner.Finish();
    return run;
  }

  llvm::Function* function_;
  const KernelCode& code_;
  Value* bad_index_;
};

class ProgramEmitter : public Emitter {
 public:
  ProgramEmitter(llvm::Function* function, const Program& program,
                 const Machine& machine,
                 std::span<llvm::Constant* const> constants, KernelCache& cache)
      : Emitter(function, OptionsFor(machine)),
        function_(function),
        program_(program),
        machine_(machine),
        constants_(constants),
        cache_(cache) {}

  void EmitBody() {
    llvm::IRBuilder<>& b = builder();
    for (size_t i = 0; i < program_.sizes.size(); ++i) {
      const Expr size = program_.sizes[i];
      Value* value =
          b.CreateLoad(b.getInt64Ty(), Argument(program_.buffers + i));
      const auto [least, bound] = size.bounds();
      FailIf(b.CreateICmpUGT(b.CreateSub(value, b.getInt64(least)),
                             b.getInt64(bound - least)),
             KILN_BAD_RUNTIME_SIZE);
      Bind(size, value);
    }
    workspace_ = function_->getArg(1);
    if (program_.workspace_bytes() > 0) {
      FailIf(b.CreateIsNull(workspace_), KILN_WRONG_SIZE);
      Value* address = b.CreatePtrToInt(workspace_, b.getInt64Ty());
      workspace_ = b.CreatePtrAdd(
          workspace_, b.CreateAnd(b.CreateNeg(address), kCacheLineBytes - 1));
    }
    status_ = EmitStackSlot(b.getInt32Ty(), 4);
    b.CreateStore(b.getInt32(KILN_OK), status_);
    EmitActions(program_.actions);
    b.CreateRet(b.CreateLoad(b.getInt32Ty(), status_));
  }

 private:
  // An action's expressions are plain indices, and it has no statements.
  Value* EmitForTarget(Expr /*e*/) override { return nullptr; }
  void EmitForTarget(const StmtNode& /*stmt*/) override {}
  void ReportBadIndex(Value* /*bad*/) override {}

  void FailIf(Value* condition, kiln_status_code code) {
    EmitIf(condition, [&] { builder().CreateRet(builder().getInt32(code)); });
  }

  Value* Argument(size_t i) {
    llvm::IRBuilder<>& b = builder();
    return b.CreateLoad(
        b.getPtrTy(),
        b.CreateConstGEP1_64(b.getPtrTy(), function_->getArg(0), i));
  }

  Value* Pointer(const Address& address) {
    Value* base = workspace_;
    if (address.space == Address::Space::kArgument) {
      base = Argument(address.index);
    } else if (address.space == Address::Space::kConstant) {
      base = constants_[address.index];
    }
    return builder().CreatePtrAdd(base, Emit(address.offset));
  }

  void EmitActions(const std::vector<Action>& actions) {
    for (const Action& action : actions) {
      std::visit([this](const auto& op) { EmitAction(op); }, action.op);
    }
  }

  void EmitAction(const KernelCall& call) {
    llvm::IRBuilder<>& b = builder();
    const Kernel& kernel = program_.kernels[call.kernel];
    // A variant's kernels without dot products are those of its base.
    const bool plain = !machine_.base.empty() && !HasOp(kernel.body, Op::kDot);
    const Machine& machine = plain ? **ParseMachine(machine_.base) : machine_;
    const KernelCode code = {
        kernel, program_, machine,
        absl::StrCat("kiln.", call.task, ".", machine.name)};

    Value* slots =
        b.CreatePtrAdd(workspace_, b.getInt64(program_.shared_bytes));
    std::vector<Value*> arguments = {status_, function_->getArg(2), slots};
    for (const Address& address : call.arguments) {
      arguments.push_back(Pointer(address));
    }
    for (const Expr size : call.sizes) arguments.push_back(Emit(size));
    AddScratch(b, code.scratch, slots, arguments);

    llvm::Function*& function =
        cache_[absl::StrCat(machine.name, " ", program_.slots, " ",
                            program_.slot_bytes, " ", ToString(kernel))];
    if (function == nullptr) {
      function = AddFunctionFor(*function_->getParent(), machine, code.name,
                                VoidFunctionOf(arguments));
      KernelEmitter emitter(function, code, kernel.sizes);
      emitter.Emit(kernel.body);
      emitter.Finish();
    }
    b.CreateCall(function, arguments);
  }

  void EmitAction(const ExternCall& call) {
    llvm::IRBuilder<>& b = builder();
    Value* buffers = EmitStackSlot(
        llvm::ArrayType::get(b.getPtrTy(), call.arguments.size()), 8);
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      b.CreateStore(Pointer(call.arguments[i]),
                    b.CreateConstGEP1_64(b.getPtrTy(), buffers, i));
    }
    const llvm::FunctionCallee callee =
        function_->getParent()->getOrInsertFunction(call.symbol, b.getInt32Ty(),
                                                    b.getPtrTy());
    FailIf(b.CreateIsNotNull(b.CreateCall(callee, {buffers})),
           KILN_EXTERN_FAILED);
  }

  void EmitAction(const Copy& copy) {
    Value* from = Pointer(copy.from);
    Value* to = Pointer(copy.to);
    builder().CreateMemCpy(to, {}, from, {}, Emit(copy.bytes));
  }

  void EmitAction(const Repeat& repeat) {
    EmitLoop(builder().getInt64(0), Emit(repeat.var.arg(0)), [&](Value* turn) {
      Bind(repeat.var, turn);
      EmitActions(repeat.body);
    });
  }

  llvm::Function* function_;
  const Program& program_;
  const Machine& machine_;
  std::span<llvm::Constant* const> constants_;
  KernelCache& cache_;
  Value* workspace_ = nullptr;
  Value* status_ = nullptr;
};

}  // namespace

llvm::Function* AddFunction(llvm::Module& module, const std::string& name,
                            llvm::FunctionType* type,
                            llvm::GlobalValue::LinkageTypes linkage) {
  llvm::Function* function =
      llvm::Function::Create(type, linkage, name, module);
  function->setDoesNotThrow();
  function->setUWTableKind(llvm::UWTableKind::Default);
  return function;
}

llvm::FunctionType* EntryType(llvm::LLVMContext& context) {
  llvm::Type* pointer = llvm::PointerType::getUnqual(context);
  return llvm::FunctionType::get(llvm::Type::getInt32Ty(context),
                                 {pointer, pointer, pointer},
                                 /*isVarArg=*/false);
}

llvm::Function* EmitProgram(llvm::Module& module, const std::string& name,
                            const Program& program, const Machine& machine,
                            std::span<llvm::Constant* const> constants,
                            KernelCache& cache) {
  llvm::Function* function =
      AddFunctionFor(module, machine, name, EntryType(module.getContext()));
  ProgramEmitter(function, program, machine, constants, cache).EmitBody();
  return function;
}

}  // namespace kiln::cpu
