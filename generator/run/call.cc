#include "generator/run/call.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "generator/run/gpu.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/index.h"
#include "ir/reference/evaluate.h"
#include "ir/visit.h"
#include "runtime/kiln_abi.h"
#include "runtime/kiln_cuda_script.h"
#include "targets/cpu/jit.h"

namespace kiln {
namespace {

constexpr int64_t kGuardBytes = 512;
// NaN in every floating-point type.
constexpr std::byte kPoison{0xFF};

}  // namespace

absl::StatusOr<Arguments> Arguments::Bind(const Function& function,
                                          const std::vector<Array>& inputs,
                                          const Substitution& sizes) {
  if (inputs.size() != function.inputs.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat(function.name, " takes ", function.inputs.size(),
                     " inputs, not ", inputs.size()));
  }
  Arguments arguments;
  for (const auto& [name, tensor] : function.inputs) {
    const Array& input = inputs[arguments.inputs++];
    const std::vector<int64_t> shape = ShapeAt(tensor, sizes);
    if (input.type() != tensor.type || input.shape() != shape) {
      return absl::InvalidArgumentError(absl::StrCat(
          "input `", name, "` of ", function.name, " is ", Name(tensor.type),
          "[", absl::StrJoin(shape, ", "), "], but was given ",
          Name(input.type()), "[", absl::StrJoin(input.shape(), ", "), "]"));
    }
    arguments.buffers.push_back(input.Clone());
  }
  for (const auto& [name, tensor] : function.outputs) {
    arguments.buffers.emplace_back(tensor.type, ShapeAt(tensor, sizes));
  }
  for (const Update& update : function.updates) {
    arguments.inouts.push_back(update.input);
  }
  for (const Expr size : function.sizes) {
    arguments.sizes.push_back(Bound(Substitute(size, sizes)));
  }
  return arguments;
}

std::vector<Array> Arguments::Results() const {
  std::vector<Array> results(buffers.begin() + inputs, buffers.end());
  for (const int i : inouts) results.push_back(buffers[i]);
  return results;
}

absl::Status StatusOfCall(int code) {
  if (code == KILN_OK) return absl::OkStatus();
  return {code == KILN_BAD_INDEX ? absl::StatusCode::kOutOfRange
                                 : absl::StatusCode::kFailedPrecondition,
          kiln_status_message(code)};
}

absl::StatusOr<NativeCode> NativeCode::Load(
    std::string_view object, bool gpu, int64_t workspace_bytes,
    std::map<std::string, void*> externs) {
  externs["kiln_cuda_call_1"] = reinterpret_cast<void*>(&kiln_cuda_call_1);
  externs["kiln_cuda_load_1"] = reinterpret_cast<void*>(&kiln_cuda_load_1);
  ABSL_ASSIGN_OR_RETURN(const cpu::LoadedObject loaded,
                        cpu::LoadedObject::Load(object, externs));
  ABSL_ASSIGN_OR_RETURN(const cpu::EntryPoint entry, loaded.Find(kEntrySymbol));
  return NativeCode{loaded, entry, gpu, workspace_bytes};
}

absl::StatusOr<NativeCall> NativeCall::Create(NativeCode code,
                                              Arguments arguments,
                                              bool misalign) {
  NativeCall call(std::move(code), std::move(arguments));
  for (const Array& buffer : call.arguments_.buffers) {
    ABSL_RETURN_IF_ERROR(call.AddRegion(
        std::ssize(buffer.bytes()), misalign ? ByteSize(buffer.type()) : 0));
    call.pointers_.push_back(call.regions_.back().pointer);
  }
  for (int64_t& size : call.arguments_.sizes) call.pointers_.push_back(&size);
  ABSL_RETURN_IF_ERROR(
      call.AddRegion(call.code_.workspace_bytes, misalign ? 1 : 0));
  ABSL_RETURN_IF_ERROR(call.AddRegion(sizeof(int32_t), 0));
  ABSL_RETURN_IF_ERROR(call.Reset());
  return call;
}

absl::Status NativeCall::AddRegion(int64_t bytes, int64_t offset) {
  const int64_t start = kGuardBytes + offset;
  const Array memory(DType::kU8, {start + bytes + kGuardBytes});
  Region region{memory, memory.bytes().subspan(start, bytes)};
  region.pointer = region.part.data();
  if (gpu()) {
    ABSL_ASSIGN_OR_RETURN(region.on_gpu, AllocateOnGpu(memory.bytes().size()));
    region.pointer = region.on_gpu.get() + start;
  }
  regions_.push_back(std::move(region));
  return absl::OkStatus();
}

absl::Status NativeCall::Reset() {
  for (int i = 0; std::cmp_less(i, regions_.size()); ++i) {
    const Region& region = regions_[i];
    std::ranges::fill(region.memory.bytes(), kPoison);
    if (i < arguments_.inputs) {
      std::ranges::copy(arguments_.buffers[i].bytes(), region.part.begin());
    }
    if (gpu()) {
      ABSL_RETURN_IF_ERROR(
          CopyToGpu(region.memory.bytes(), region.on_gpu.get()));
    }
  }
  return absl::OkStatus();
}

absl::Status NativeCall::Inspect() {
  const auto poisoned = [](const std::byte* begin, const std::byte* end) {
    return std::all_of(begin, end, [](std::byte b) { return b == kPoison; });
  };
  for (int i = 0; std::cmp_less(i, regions_.size()); ++i) {
    const std::span<std::byte> all = regions_[i].memory.bytes();
    const std::span<std::byte> part = regions_[i].part;
    if (gpu()) ABSL_RETURN_IF_ERROR(CopyFromGpu(regions_[i].on_gpu.get(), all));
    if (!poisoned(all.data(), part.data()) ||
        !poisoned(part.data() + part.size(), all.data() + all.size())) {
      return absl::InternalError(
          absl::StrCat("the kernel wrote outside ",
                       std::cmp_less(i, arguments_.buffers.size())
                           ? absl::StrCat("buffer ", i)
                           : "its workspace"));
    }
    if (i < arguments_.inputs && !absl::c_contains(arguments_.inouts, i) &&
        !std::ranges::equal(part, arguments_.buffers[i].bytes())) {
      return absl::InternalError(absl::StrCat("the kernel changed input ", i));
    }
  }
  const bool flagged = regions_.back().part[0] != kPoison;
  return StatusOfCall(flagged ? KILN_BAD_INDEX : KILN_OK);
}

absl::StatusOr<std::vector<Array>> NativeCall::Run(
    const kiln_context* context) {
  ABSL_RETURN_IF_ERROR(Reset());
  const absl::StatusOr<double> seconds = Time(context, 1);
  ABSL_RETURN_IF_ERROR(Inspect());
  ABSL_RETURN_IF_ERROR(seconds.status());
  Arguments after = arguments_;
  for (size_t i = 0; i < after.buffers.size(); ++i) {
    Array& buffer = after.buffers[i];
    buffer = Array(buffer.type(), buffer.shape());
    std::ranges::copy(regions_[i].part, buffer.bytes().begin());
  }
  return after.Results();
}

absl::StatusOr<double> NativeCall::Time(const kiln_context* context,
                                        int64_t calls) {
  void* const workspace = regions_[regions_.size() - 2].pointer;
  const kiln_cuda_context stream = {
      nullptr, static_cast<int32_t*>(regions_.back().pointer)};
  if (gpu()) context = reinterpret_cast<const kiln_context*>(&stream);
  int code = KILN_OK;
  const auto start = std::chrono::steady_clock::now();
  while (calls-- > 0 && code == KILN_OK) {
    code = code_.entry(pointers_.data(), workspace, context);
  }
  if (gpu()) ABSL_RETURN_IF_ERROR(WaitForGpu());
  const std::chrono::duration<double> elapsed =
      std::chrono::steady_clock::now() - start;
  ABSL_RETURN_IF_ERROR(StatusOfCall(code));
  return elapsed.count();
}

}  // namespace kiln
