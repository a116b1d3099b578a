// Enqueues the work of one function, as its script describes it.
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "runtime/kiln_abi.h"
#include "runtime/kiln_call.h"
#include "runtime/kiln_cuda_driver.h"
#include "runtime/kiln_cuda_module.h"
#include "runtime/kiln_cuda_script.h"

namespace kiln::internal {
namespace {

using cuda_driver::DevicePointer;
using cuda_driver::StatusOf;
using cuda_script::Action;
using cuda_script::Space;
using cuda_script::Value;

DevicePointer ToDevice(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

class CudaCall {
 public:
  CudaCall(void* const* buffers, const kiln_cuda_context& context,
           const void* const* table, const CudaModule& module)
      : buffers_(buffers),
        context_(context),
        table_(table),
        module_(module),
        script_(static_cast<const std::int64_t*>(table[cuda_script::kScript])) {
  }

  int Run(void* workspace) {
    const std::int64_t function =
        *static_cast<const std::int64_t*>(table_[cuda_script::kFunctionIndex]);
    next_ = script_ + script_[module_.functions + function];
    sizes_ = buffers_ + *next_++;
    const auto bytes = static_cast<std::size_t>(*next_++);
    if (const int status = CheckArguments()) return status;
    if (workspace != nullptr || bytes == 0) {
      may_start_early_ = module_.launches_overlap;
      return RunIn(ToDevice(workspace));
    }

    // Memory in stream order is safe with many streams, and in a capture.
    DevicePointer own = 0;
    if (const int status =
            StatusOf(driver_.allocate_async(&own, bytes, context_.stream))) {
      return status;
    }
    const int status = RunIn(own);
    const int freed = StatusOf(driver_.free_async(own, context_.stream));
    return status != KILN_OK ? status : freed;
  }

 private:
  std::int64_t Size(std::int64_t i) const {
    return *static_cast<const std::int64_t*>(sizes_[i]);
  }

  int CheckArguments() {
    for (std::int64_t i = 0, count = *next_++; i < count; ++i, next_ += 2) {
      if (Size(i) < next_[0] || Size(i) > next_[1])
        return KILN_BAD_RUNTIME_SIZE;
    }
    const bool aligned = std::all_of(buffers_, sizes_, [](const void* buffer) {
      return ToDevice(buffer) % cuda_script::kBufferAlignment == 0;
    });
    return aligned && ToDevice(context_.error_flag) % sizeof(std::int32_t) == 0
               ? KILN_OK
               : KILN_CUDA_MISALIGNED_POINTER;
  }

  int RunIn(DevicePointer workspace) {
    constexpr DevicePointer kMask = cuda_script::kWorkspaceAlignment - 1;
    workspace_ = (workspace + kMask) & ~kMask;
    return RunActions(0);
  }

  std::int64_t ReadValue() {
    const auto kind = static_cast<Value>(*next_++);
    if (kind == Value::kNumber) return *next_++;
    if (kind == Value::kSize) return Size(*next_++);
    if (kind == Value::kTurn) return turns_[*next_++];
    if (kind == Value::kProcessors) return module_.processors;
    const std::int64_t a = ReadValue();
    const std::int64_t b = ReadValue();
    switch (kind) {
      case Value::kAdd:
        return a + b;
      case Value::kMul:
        return a * b;
      case Value::kFloorDiv:
        return FloorDiv(a, b);
      case Value::kMod:
        return Mod(a, b);
      case Value::kMin:
        return std::min(a, b);
      default:
        return std::max(a, b);
    }
  }

  DevicePointer ReadAddress() {
    const auto space = static_cast<Space>(*next_++);
    const std::int64_t index = *next_++;
    DevicePointer base = workspace_;
    if (space == Space::kBuffer) base = ToDevice(buffers_[index]);
    if (space == Space::kConstants) base = module_.constants;
    return base + static_cast<DevicePointer>(ReadValue());
  }

  // Encoding is arithmetic on the host, and the launch copies the result.
  int ReadTensorMap(cuda_driver::TensorMap& map, bool needed) {
    const DevicePointer address = ReadAddress();
    // cuda.h numbers the unsigned types of 1, 2 and 4 bytes 0 to 2, with 8
    // bytes as 4, and the swizzles of 32, 64 and 128 bytes 1 to 3.
    const int type = static_cast<int>(*next_++ / 2);
    const int swizzle = static_cast<int>(*next_++ / 64 + 1);
    const auto rank = static_cast<std::uint32_t>(*next_++);
    std::uint64_t extents[cuda_driver::kMaxTensorMapRank];
    std::uint64_t strides[cuda_driver::kMaxTensorMapRank];
    std::uint32_t spans[cuda_driver::kMaxTensorMapRank];
    std::uint32_t steps[cuda_driver::kMaxTensorMapRank];
    for (std::uint32_t i = 0; i < rank; ++i) {
      extents[i] = static_cast<std::uint64_t>(ReadValue());
      strides[i] = static_cast<std::uint64_t>(ReadValue());
      spans[i] = static_cast<std::uint32_t>(*next_++);
      steps[i] = static_cast<std::uint32_t>(*next_++);
    }
    if (!needed) return KILN_OK;
    // An empty tensor may have no address, and no box of it is in range.
    return StatusOf(driver_.encode_tensor_map(
        &map, type, rank, address != 0 ? address : sizeof map, extents,
        strides + 1, spans, steps, /*interleave=*/0, swizzle,
        cuda_driver::kL2Promotion128Bytes, /*fill=*/0));
  }

  int Launch() {
    const CudaKernel& kernel =
        module_.kernels[static_cast<std::size_t>(*next_++)];
    cuda_driver::LaunchConfig config{};
    bool empty = false;
    for (int axis = 0; axis < 3; ++axis) {
      const std::int64_t blocks = ReadValue();
      empty = empty || blocks <= 0;
      config.grid[axis] = static_cast<unsigned>(blocks);
      config.block[axis] = kernel.block[axis];
    }
    std::size_t count = 0;
    for (std::int64_t left = *next_++; left > 0; --left) {
      values_[count++] = ReadAddress();
    }
    for (std::int64_t left = *next_++; left > 0; --left) {
      values_[count++] = static_cast<std::uint64_t>(ReadValue());
    }
    values_[count++] = ToDevice(context_.error_flag);
    for (std::size_t i = 0; i < count; ++i) pointers_[i] = &values_[i];
    for (std::int64_t i = 0, maps = *next_++; i < maps; ++i) {
      if (const int status = ReadTensorMap(maps_[i], !empty)) return status;
      pointers_[count++] = &maps_[i];
    }
    if (empty) return KILN_OK;

    cuda_driver::LaunchAttribute overlap{
        cuda_driver::kProgrammaticStreamSerialization, {1}};
    config.shared_bytes = kernel.shared_bytes;
    config.stream = context_.stream;
    config.attributes = &overlap;
    config.attribute_count = may_start_early_ ? 1 : 0;
    may_start_early_ = module_.launches_overlap;
    return StatusOf(
        driver_.launch(&config, kernel.function, pointers_, nullptr));
  }

  int CallExtern() {
    const auto function = reinterpret_cast<cuda_script::Extern>(
        const_cast<void*>(table_[*next_++]));
    for (std::int64_t i = 0, count = *next_++; i < count; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a device address
      pointers_[i] = reinterpret_cast<void*>(ReadAddress());
    }
    may_start_early_ = false;
    return function(pointers_, context_.stream) == 0 ? KILN_OK
                                                     : KILN_EXTERN_FAILED;
  }

  int Copy() {
    const DevicePointer from = ReadAddress();
    const DevicePointer to = ReadAddress();
    const auto bytes = static_cast<std::size_t>(ReadValue());
    if (bytes == 0) return KILN_OK;
    may_start_early_ = false;
    return StatusOf(driver_.copy(to, from, bytes, context_.stream));
  }

  int Repeat(int depth) {
    const std::int64_t turns = ReadValue();
    const std::int64_t* const after = script_ + *next_++;
    const std::int64_t* const body = next_;
    for (turns_[depth] = 0; turns_[depth] < turns; ++turns_[depth]) {
      next_ = body;
      if (const int status = RunActions(depth + 1)) return status;
    }
    next_ = after;
    return KILN_OK;
  }

  int RunActions(int depth) {
    int status = KILN_OK;
    while (status == KILN_OK) {
      switch (static_cast<Action>(*next_++)) {
        case Action::kEnd:
          return KILN_OK;
        case Action::kLaunch:
          status = Launch();
          break;
        case Action::kExtern:
          status = CallExtern();
          break;
        case Action::kCopy:
          status = Copy();
          break;
        case Action::kRepeat:
          status = Repeat(depth);
          break;
      }
    }
    return status;
  }

  cuda_driver::TensorMap maps_[cuda_script::kMaxTensorMaps];
  const cuda_driver::Driver& driver_ = cuda_driver::GetDriver();
  void* const* buffers_;
  const kiln_cuda_context context_;
  const void* const* table_;
  const CudaModule& module_;
  const std::int64_t* script_;

  const std::int64_t* next_ = nullptr;
  void* const* sizes_ = nullptr;
  DevicePointer workspace_ = 0;
  // Whether the next kernel may start while the one ahead of it in the stream
  // still runs. It then waits for that one before it touches memory.
  bool may_start_early_ = false;
  std::int64_t turns_[cuda_script::kMaxRepeatDepth];
  std::uint64_t values_[cuda_script::kMaxParameters];
  void* pointers_[cuda_script::kMaxParameters];
};

}  // namespace
}  // namespace kiln::internal

int kiln_cuda_call_2(void* const* buffers, void* workspace,
                     const kiln_cuda_context* context,
                     const void* const* table) {
  const kiln::internal::CudaModule* module = nullptr;
  if (const int status = FindCudaModule(table, module)) return status;
  return kiln::internal::CudaCall(
             buffers, context != nullptr ? *context : kiln_cuda_context{},
             table, *module)
      .Run(workspace);
}

int kiln_cuda_load_2(void* const* /*buffers*/, void* /*workspace*/,
                     const kiln_cuda_context* /*context*/,
                     const void* const* table) {
  const kiln::internal::CudaModule* module = nullptr;
  return FindCudaModule(table, module);
}
