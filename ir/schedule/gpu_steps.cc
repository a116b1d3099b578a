// Steps that only a GPU target can carry out. They leave it
// ir/schedule/marks.h.

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/schedule/apply.h"
#include "ir/schedule/marks.h"
#include "ir/schedule/steps.h"

namespace kiln {
namespace {

constexpr int64_t kDeepestPipeline = 8;

absl::Status LeaveMark(const StepCall& call, std::string_view name,
                       std::vector<int64_t> immediates) {
  if (!call.plan.gpu) return call.Refuse("only a CUDA schedule can do that");
  const LoopHandle handle = call.LoopAt(0);
  ABSL_RETURN_IF_ERROR(Mark(call, handle, LoopKind::kSerial));
  handle.loop().mark =
      Call(std::string(name), DType::kBool, 1, {}, std::move(immediates));
  return absl::OkStatus();
}

}  // namespace

bool IsMatrixProduct(const Stage& stage) {
  if (stage.kind != StageKind::kReduce || stage.values.size() != 1) {
    return false;
  }
  const Expr value = stage.values[0];
  if (stage.combiner != Combiner::Of(Op::kAdd, value.type()) ||
      !value.Is(Op::kMul) ||
      !std::ranges::all_of(value.args(), [](Expr factor) {
        return factor.Is(Op::kCast) && factor.arg(0).Is(Op::kRead);
      })) {
    return false;
  }
  const DType a = value.arg(0).arg(0).type();
  const DType b = value.arg(1).arg(0).type();
  const auto is_byte = [](DType t) {
    return t == DType::kI8 || t == DType::kU8;
  };
  return value.type() == DType::kF32
             ? IsHalf(a) && a == b
             : value.type() == DType::kI32 && is_byte(a) && is_byte(b);
}

absl::Status MatrixStep(const StepCall& call) {
  const LoopHandle handle = call.LoopAt(0);
  if (!handle.loop().domain || !IsMatrixProduct(handle.stage->stage)) {
    return call.Refuse(
        "`", call.Word(1),
        "` needs a loop of an f32 sum of products of f16 or bf16 elements, "
        "or of an i32 sum of products of 8-bit elements");
  }
  return LeaveMark(call, call.Word(1) == "mma" ? kMatrixMark : kWarpgroupMark,
                   {});
}

absl::Status BoxStep(const StepCall& call) {
  const LoopHandle handle = call.LoopAt(0);
  if (handle.stage->stage.kind != StageKind::kMap || handle.position != 0) {
    return call.Refuse("`tma` needs the outermost loop of a map");
  }
  return LeaveMark(call, kBoxMark, {});
}

absl::Status PipelineStep(const StepCall& call) {
  if (call.Number(1) < 2 || call.Number(1) > kDeepestPipeline) {
    return call.Refuse("the depth must be from 2 to ", kDeepestPipeline);
  }
  return LeaveMark(call, kPipelineMark, {call.Number(1)});
}

}  // namespace kiln
