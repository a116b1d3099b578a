// The part of the CUDA driver API that the launcher uses, declared here so that
// building needs no CUDA toolkit. Names follow cuda.h.
#ifndef KILN_RUNTIME_KILN_CUDA_DRIVER_H_
#define KILN_RUNTIME_KILN_CUDA_DRIVER_H_

#include <cstddef>
#include <cstdint>

#include "runtime/kiln_abi.h"

namespace kiln::cuda_driver {

using Result = int;
using Handle = void*;  // a context, module, function or stream
using DevicePointer = std::uint64_t;

inline constexpr Result kErrorInvalidValue = 1;
inline constexpr Result kErrorNotFound = 500;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr int kCaptureModeRelaxed = 2;
inline constexpr int kMaxDynamicSharedSizeBytes = 8;
inline constexpr int kProgrammaticStreamSerialization = 6;
inline constexpr int kMultiprocessorCount = 16;
inline constexpr int kL2Promotion128Bytes = 2;
inline constexpr int kMaxTensorMapRank = 5;

struct TensorMap {
  alignas(128) std::uint64_t opaque[16];
};

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

// Each function's name here, its symbol, and its parameters.
#define KILN_CUDA_FUNCTIONS(X)                                                 \
  X(init, cuInit, unsigned)                                                    \
  X(get_version, cuDriverGetVersion, int*)                                     \
  X(get_device, cuDeviceGet, int*, int)                                        \
  X(retain_primary_context, cuDevicePrimaryCtxRetain, Handle*, int)            \
  X(get_context, cuCtxGetCurrent, Handle*)                                     \
  X(set_context, cuCtxSetCurrent, Handle)                                      \
  X(get_context_id, cuCtxGetId, Handle, std::uint64_t*)                        \
  X(get_context_device, cuCtxGetDevice, int*)                                  \
  X(get_device_attribute, cuDeviceGetAttribute, int*, int, int)                \
  X(encode_tensor_map, cuTensorMapEncodeTiled, TensorMap*, int, std::uint32_t, \
    DevicePointer, const std::uint64_t*, const std::uint64_t*,                 \
    const std::uint32_t*, const std::uint32_t*, int, int, int, int)            \
  X(load_module, cuModuleLoadData, Handle*, const void*)                       \
  X(unload_module, cuModuleUnload, Handle)                                     \
  X(get_function, cuModuleGetFunction, Handle*, Handle, const char*)           \
  X(set_function_attribute, cuFuncSetAttribute, Handle, int, int)              \
  X(allocate, cuMemAlloc_v2, DevicePointer*, std::size_t)                      \
  X(free, cuMemFree_v2, DevicePointer)                                         \
  X(allocate_async, cuMemAllocAsync, DevicePointer*, std::size_t, Handle)      \
  X(free_async, cuMemFreeAsync, DevicePointer, Handle)                         \
  X(upload, cuMemcpyHtoDAsync_v2, DevicePointer, const void*, std::size_t,     \
    Handle)                                                                    \
  X(copy, cuMemcpyDtoDAsync_v2, DevicePointer, DevicePointer, std::size_t,     \
    Handle)                                                                    \
  X(create_stream, cuStreamCreate, Handle*, unsigned)                          \
  X(synchronize_stream, cuStreamSynchronize, Handle)                           \
  X(destroy_stream, cuStreamDestroy_v2, Handle)                                \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int*)            \
  X(launch, cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)

struct Driver {
  // The functions may be called only if this is KILN_OK.
  int status = KILN_CUDA_NO_DRIVER;
#define KILN_DECLARE(name, symbol, ...) Result (*name)(__VA_ARGS__) = nullptr;
  KILN_CUDA_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE
};

// Opens and initialises libcuda.so.1 the first time.
const Driver& GetDriver();

// Calls `enqueue(stream)` with a new stream, and waits for its work. The
// default stream would wait for the caller's streams, and break their capture.
template <class Enqueue>
Result RunOnOwnStream(Enqueue enqueue) {
  const Driver& driver = GetDriver();
  Handle stream = nullptr;
  if (const Result r = driver.create_stream(&stream, kStreamNonBlocking)) {
    return r;
  }
  const Result enqueued = enqueue(stream);
  const Result finished = driver.synchronize_stream(stream);
  driver.destroy_stream(stream);
  return enqueued != 0 ? enqueued : finished;
}

// The kiln_status_code for what a driver function returned.
int StatusOf(Result result);

}  // namespace kiln::cuda_driver

#endif  // KILN_RUNTIME_KILN_CUDA_DRIVER_H_
