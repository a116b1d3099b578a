#include "targets/cuda/ptx.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/Module.h"
#include "runtime/kiln_abi.h"
#include "targets/common/llvm/emitter.h"
#include "targets/cuda/approximations.h"
#include "targets/cuda/instruction_emitter.h"
#include "targets/cuda/sm90_emitter.h"
#include "targets/cuda/sm90_instructions.h"
#include "targets/cuda/sm90_launch.h"

namespace kiln::cuda {
namespace {

using Role = KernelArgument::Role;

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;
constexpr unsigned kTensorMapBytes = 128;

constexpr std::array kBlockIndices = {
    llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x,
    llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_y,
    llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_z};
constexpr std::array kThreadIndices = {
    llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x,
    llvm::Intrinsic::nvvm_read_ptx_sreg_tid_y,
    llvm::Intrinsic::nvvm_read_ptx_sreg_tid_z};

llvm::Function* DeclareEntry(llvm::Module& module, const std::string& name,
                             const std::vector<llvm::Type*>& parameters) {
  llvm::Function* function = llvm::Function::Create(
      llvm::FunctionType::get(llvm::Type::getVoidTy(module.getContext()),
                              parameters, false),
      llvm::Function::ExternalLinkage, name, module);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->setConvergent();
  function->setDoesNotThrow();
  return function;
}

// Were it no grid constant, TMA would be handed a copy in local memory.
void PassTensorMap(llvm::Argument& parameter) {
  llvm::LLVMContext& context = parameter.getContext();
  llvm::AttrBuilder attributes(context);
  attributes
      .addByValAttr(
          llvm::ArrayType::get(llvm::Type::getInt8Ty(context), kTensorMapBytes))
      .addAlignmentAttr(64)
      .addAttribute("nvvm.grid_constant");
  parameter.addAttrs(attributes);
}

class EntryEmitter : public Emitter {
 public:
  EntryEmitter(llvm::Function* function, const Entry& entry,
               llvm::Value* shared)
      : Emitter(function, {.narrow_indices = true,
                           .converts_bf16 = true,
                           .select_addresses = true}),
        function_(function),
        entry_(entry),
        shared_(shared) {}

  void EmitBody(const Kernel& kernel, const Machine& machine) {
    function_->addFnAttr("nvvm.reqntid",
                         absl::StrJoin(entry_.launch.threads, ","));
    std::map<std::string, int> alignments;
    llvm::Argument* parameter = function_->arg_begin();
    for (size_t i = 0; i < kernel.arguments.size(); ++i, ++parameter) {
      const Role role = kernel.arguments[i].role;
      // These loads may be made as early as the compilers like, even while the
      // launch ahead is still writing, if launches overlap.
      if (role == Role::kConstant ||
          (role == Role::kInput && !machine.launches_overlap())) {
        parameter->addAttr(llvm::Attribute::NoAlias);
        parameter->addAttr(llvm::Attribute::ReadOnly);
      }
      const std::string& name = kernel.arguments[i].buffer.name;
      alignments[name] = entry_.alignments[i];
      BindBuffer(name, parameter, alignments[name]);
    }
    for (Expr size : kernel.sizes) Bind(size, parameter++);
    precision_ = PrecisionOf(kernel);
    error_flag_ = parameter++;
    tensor_maps_ = parameter;
    for (; parameter != function_->arg_end(); ++parameter) {
      PassTensorMap(*parameter);
    }
    if (const int64_t registers = RegistersAtLaunch(entry_.body);
        registers > 0) {
      // ptxas ignores setmaxnreg unless this fixes the count at the launch.
      const auto [x, y, z] = entry_.launch.threads;
      function_->addFnAttr(
          "nvvm.minctasm",
          std::to_string(kProcessorRegisters / (registers * x * y * z)));
    }
    if (machine.launches_overlap()) {
      // Every thread waits, so no launch ends before the one ahead of it.
      EmitOrderedPtx(builder(), "griddepcontrol.launch_dependents;");
      EmitOrderedPtx(builder(), "griddepcontrol.wait;");
    }
    Emit(StartCopies(entry_.body, alignments));
    builder().CreateRetVoid();
  }

 private:
  llvm::Value* EmitForTarget(Expr e) override {
    if (!e.Is(Op::kCall)) return EmitApproximation(*this, e, precision_);
    llvm::Value* value = EmitSm90Instruction(*this, e, [&](Expr transfer) {
      const std::vector<Expr> maps = TensorMapsOf(entry_.body);
      return tensor_maps_ +
             (std::ranges::find(maps, TensorMapOf(transfer)) - maps.begin());
    });
    return value != nullptr ? value : EmitInstruction(*this, e);
  }

  void EmitForTarget(const StmtNode& stmt) override {
    switch (stmt.kind) {
      case StmtKind::kFor: {
        const auto& indices =
            IsBlock(stmt.loop) ? kBlockIndices : kThreadIndices;
        Bind(stmt.var,
             builder().CreateIntrinsic(indices[AxisOf(stmt.loop)], {}));
        return Emit(stmt.body[0]);
      }
      case StmtKind::kAllocate:
        BindBuffer(stmt.buffer.name, Place(stmt.buffer), kVectorBytes);
        return Emit(stmt.body[0]);
      case StmtKind::kBarrier:
        builder().CreateIntrinsic(
            llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all,
            {builder().getInt32(0)});
        return;
      case StmtKind::kPrefetch:  // other warps hide the latency
        return;
      default:
        LOG(FATAL) << "unexpected statement";
    }
  }

  llvm::Value* Place(const Buffer& buffer) {
    llvm::Type* byte = builder().getInt8Ty();
    if (buffer.memory != Memory::kShared) {
      return EmitStackSlot(llvm::ArrayType::get(byte, buffer.bytes()),
                           kVectorBytes);
    }
    return builder().CreateConstGEP1_32(
        byte, shared_,
        std::ranges::find(entry_.launch.shared.offsets, buffer.name,
                          &std::pair<std::string, int64_t>::first)
            ->second);
  }

  void ReportBadIndex(llvm::Value* bad) override {
    EmitIf(builder().CreateAnd(bad, builder().CreateIsNotNull(error_flag_)),
           [&] {
             builder().CreateStore(builder().getInt32(KILN_BAD_INDEX),
                                   error_flag_);
           });
  }

  llvm::Function* function_;
  const Entry& entry_;
  llvm::Value* shared_;
  llvm::Value* error_flag_ = nullptr;
  llvm::Argument* tensor_maps_ = nullptr;
  Precision precision_ = Precision::kFull;
};

}  // namespace

absl::StatusOr<std::string> GeneratePtx(const Variant& variant,
                                        CodeFormat format) {
  // A wgmma of u8 and s8 came with PTX 8.4.
  const bool portable = IsPortable(variant);
  LlvmModule owner("nvptx64-nvidia-cuda",
                   std::string(variant.machine.name) + (portable ? "" : "a"),
                   portable ? "+ptx80" : "+ptx84");
  llvm::Module& module = owner.get();
  llvm::IRBuilder<> builder(llvm::BasicBlock::Create(
      module.getContext(), "",
      DeclareEntry(module, MarkerName(variant.machine), {})));
  builder.CreateRetVoid();

  // Its size is given at each launch.
  auto* shared = new llvm::GlobalVariable(
      module, llvm::ArrayType::get(builder.getInt8Ty(), 0), false,
      llvm::GlobalValue::ExternalLinkage, nullptr, "kiln_shared", nullptr,
      llvm::GlobalValue::NotThreadLocal, kSharedSpace);
  shared->setAlignment(llvm::Align(kSwizzleAlignment));

  for (const Entry& entry : EntriesOf(variant)) {
    const Kernel& kernel =
        variant.programs[entry.program].kernels[entry.kernel];
    std::vector<llvm::Type*> parameters(kernel.arguments.size(),
                                        builder.getPtrTy(kGlobalSpace));
    parameters.insert(parameters.end(), kernel.sizes.size(),
                      builder.getInt64Ty());
    parameters.push_back(builder.getPtrTy(kGlobalSpace));
    parameters.insert(parameters.end(), TensorMapsOf(entry.body).size(),
                      builder.getPtrTy());
    EntryEmitter(DeclareEntry(module, entry.name, parameters), entry, shared)
        .EmitBody(kernel, variant.machine);
  }
  return owner.Compile(format);
}

}  // namespace kiln::cuda
