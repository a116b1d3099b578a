#include "targets/cuda/sm90_emitter.h"

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/lower/tensor_box.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "targets/cuda/instruction_emitter.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

using llvm::Value;

// The text numbers the operands' registers, and then the immediates.
constexpr std::pair<std::string_view, std::string_view> kTexts[] = {
    {kSyncWarp, "bar.warp.sync 0xffffffff;"},
    {kSyncThreads, "bar.sync 1, $0;"},
    {kInitBarrier, "mbarrier.init.shared::cta.b64 [$0], $1;"},
    {kFenceInit, "fence.mbarrier_init.release.cluster;"},
    {kArrive, "mbarrier.arrive.shared::cta.b64 _, [$0];"},
    {kArriveAndExpect,
     "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;"},
    // The braces keep the label local.
    {kWaitForPhase,
     "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], "
     "$1; @!p bra again; }"},
    {kWaitForBoxes, "cp.async.bulk.wait_group.read $0;"},
    {kFenceProxy, "fence.proxy.async.shared::cta;"},
    {kStoreMatrices,
     "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {$1,$2,$3,$4};"},
    {kFenceWgmma, "wgmma.fence.sync.aligned;"},
    {kCommitWgmma, "wgmma.commit_group.sync.aligned;"},
    {kWaitForWgmma, "wgmma.wait_group.sync.aligned $0;"},
};

// Collects the operands of one piece of inline PTX. Each function that adds
// some returns their text.
class Assembly {
 public:
  // `sums` are places in registers, which it reads and writes.
  explicit Assembly(Emitter& emitter, std::span<const Expr> sums = {})
      : emitter_(emitter), builder_(emitter.builder()), sums_(sums) {
    for (const Expr sum : sums) {
      constraints_.emplace_back(IsFloat(sum.type()) ? "=f" : "=r");
    }
    // Tied inputs take up numbers too.
    for (size_t i = 0; i < sums.size(); ++i) {
      Add(emitter.Emit(sums[i]), absl::StrCat(i));
    }
  }

  std::string Sums() const { return List(0, sums_.size()); }

  std::string Add(Value* value, std::string constraint) {
    operands_.push_back(value);
    constraints_.push_back(std::move(constraint));
    return absl::StrCat("$", constraints_.size() - 1);
  }

  std::string Add(Expr e) {
    if (e.lanes() > 1) {
      std::vector<Value*> words;
      AppendRegisters(builder_, emitter_.Emit(e), builder_.getInt32Ty(), words);
      for (Value* word : words) Add(word, "r");
      return List(constraints_.size() - words.size(), words.size());
    }
    if (e.Is(Op::kLoad)) return Add(SharedAddress(emitter_, e), "r");
    return e.type() == DType::kIndex ? Add(emitter_.EmitIndex(e, 32), "r")
                                     : Add(emitter_.Emit(e), "l");
  }

  Value* Emit(const std::string& text) {
    std::vector<llvm::Type*> types;
    for (const Expr sum : sums_) types.push_back(emitter_.TypeOf(sum.type()));
    Value* call = EmitOrderedPtx(
        builder_, text, absl::StrJoin(constraints_, ","), operands_,
        types.empty() ? nullptr
                      : llvm::StructType::get(builder_.getContext(), types));
    for (unsigned i = 0; i < sums_.size(); ++i) {
      builder_.CreateStore(builder_.CreateExtractValue(call, i),
                           emitter_.EmitAddress(AccessOf(sums_[i])));
    }
    return call;
  }

 private:
  static std::string List(size_t first, size_t count) {
    std::string text = "{";
    for (size_t i = 0; i < count; ++i) {
      absl::StrAppend(&text, i == 0 ? "$" : ",$", first + i);
    }
    return text + "}";
  }

  Emitter& emitter_;
  llvm::IRBuilder<>& builder_;
  std::span<const Expr> sums_;
  std::vector<Value*> operands_;
  std::vector<std::string> constraints_;
};

Value* EmitWgmma(Emitter& emitter, Expr call) {
  const std::span<const Expr> sums = std::span(call.args()).subspan(2);
  const std::vector<int64_t>& numbers = call.integers();
  const bool real = IsFloat(sums[0].type());
  Assembly assembly(emitter, sums);
  const std::string a = assembly.Add(call.arg(0));
  const std::string b = assembly.Add(call.arg(1));
  // The flag that adds to the sums. Halves also have signs, and a flag for each
  // operand in memory that says if it is transposed.
  std::string flags = "1";
  if (real) {
    absl::StrAppend(&flags, ", 1, 1, ");
    if (call.arg(0).lanes() == 1) absl::StrAppend(&flags, numbers[2], ", ");
    absl::StrAppend(&flags, numbers[3]);
  }
  return assembly.Emit(absl::StrCat(
      "wgmma.mma_async.sync.aligned.m64n", 2 * sums.size(),
      real ? "k16.f32." : "k32.s32.", PtxName(static_cast<DType>(numbers[0])),
      ".", PtxName(static_cast<DType>(numbers[1])), " ", assembly.Sums(), ", ",
      a, ", ", b, ", ", flags, ";"));
}

Value* EmitTransfer(Emitter& emitter, Expr call, Value* map) {
  const TensorBox box = TensorBox::Of(call);
  Assembly assembly(emitter);
  const std::string shared = assembly.Add(call.arg(3 * box.axes.size() + 1));
  const std::string pointer = assembly.Add(map, "l");
  std::vector<std::string> starts;
  starts.reserve(box.axes.size());
  for (const BoxAxis& axis : box.axes)
    starts.push_back(assembly.Add(axis.start));
  const std::string global =
      absl::StrCat("[", pointer, ", {", absl::StrJoin(starts, ","), "}]");
  const std::string name =
      absl::StrCat("cp.async.bulk.tensor.", box.axes.size(), "d.");
  if (call.name() == kStoreBox) {
    return assembly.Emit(absl::StrCat(name, "global.shared::cta.bulk_group ",
                                      global, ", [", shared,
                                      "]; cp.async.bulk.commit_group;"));
  }
  const std::string barrier = assembly.Add(call.args().back());
  return assembly.Emit(absl::StrCat(
      name, "shared::cluster.global.mbarrier::complete_tx::bytes [", shared,
      "], ", global, ", [", barrier, "];"));
}

}  // namespace

Value* EmitSm90Instruction(Emitter& emitter, Expr call,
                           absl::FunctionRef<Value*(Expr)> map_for) {
  llvm::IRBuilder<>& builder = emitter.builder();
  const std::string& name = call.name();
  if (name == kWgmma) return EmitWgmma(emitter, call);
  if (name == kPin) return Assembly(emitter, call.args()).Emit("");
  if (name == kLoadBox || name == kStoreBox) {
    return EmitTransfer(emitter, call, map_for(call));
  }
  if (name == kSharedAddress) return SharedAddress(emitter, call.arg(0));
  if (name == kUniform) {
    return builder.CreateIntrinsic(
        llvm::Intrinsic::nvvm_shfl_sync_idx_i32,
        {builder.getInt32(~0U), emitter.Emit(call.arg(0)), builder.getInt32(0),
         builder.getInt32(31)});
  }
  if (name == kResidentBlocks) {
    return builder.CreateTrunc(
        builder.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_nctaid_x,
                                {}),
        builder.getInt16Ty());
  }
  const std::vector<int64_t>& numbers = call.integers();
  if (name == kSetRegisters) {
    return EmitOrderedPtx(
        builder,
        absl::StrCat("setmaxnreg.", numbers[0] < numbers[1] ? "dec" : "inc",
                     ".sync.aligned.u32 ", numbers[0], ";"));
  }
  const auto* known = std::ranges::find_if(
      kTexts, [&](const auto& entry) { return entry.first == name; });
  if (known == std::end(kTexts)) return nullptr;
  Assembly assembly(emitter);
  for (const Expr operand : call.args()) assembly.Add(operand);
  for (const int64_t n : numbers) assembly.Add(builder.getInt32(n), "n");
  return assembly.Emit(std::string(known->second));
}

}  // namespace kiln::cuda
