// Defined against NVIDIA's own header, so that the launcher's declarations are
// checked against the real ones.
#include "targets/cuda/testing/fake_driver.h"

#include <cuda.h>

#include <cstdio>
#include <cstring>
#include <mutex>
#include <new>
#include <sstream>
#include <utility>

extern "C" {
kiln::cuda::FakeDriver kiln_fake_driver;
}

namespace {

kiln::cuda::FakeDriver& state = kiln_fake_driver;
using Function = std::pair<const std::string, int>;

constexpr std::align_val_t kAligned{256};
constexpr CUdeviceptr kAllocation = 70000;
constexpr CUdeviceptr kStreamAllocation = 640001;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <typename Handle>
Handle MakeHandle(uintptr_t number) {
  return reinterpret_cast<Handle>(number);  // NOLINT(performance-no-int-to-ptr)
}
uintptr_t Number(const void* handle) {
  return reinterpret_cast<uintptr_t>(handle);
}

CUresult Result(const std::string& name) {
  const auto failure = state.failures.find(name);
  return failure == state.failures.end()
             ? CUDA_SUCCESS
             : static_cast<CUresult>(failure->second);
}

template <typename... Details>
CUresult Record(const std::string& name, const Details&... details) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::ostringstream line;
  line << name;
  ((line << ' ' << details), ...);
  state.log.push_back(line.str());
  return Result(name);
}

bool BreaksCapture() {
  return state.capturing && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned /*flags*/) { return Result("init"); }

CUresult cuDriverGetVersion(int* version) {
  *version = state.version;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute,
                              CUdevice /*device*/) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
  if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = 114;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int bytes, CUdevice /*device*/) {
  std::snprintf(name, bytes, "a stand-in that runs nothing");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = MakeHandle<CUcontext>(1000);
  return Record("retain", device);
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = MakeHandle<CUcontext>(state.context);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  state.context = Number(context);
  return CUDA_SUCCESS;
}

// NOLINTNEXTLINE(google-runtime-int)
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  *id = Number(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) { return cuDeviceGet(device, 0); }

CUresult cuTensorMapEncodeTiled(
    CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
    const cuuint64_t* extents, const cuuint64_t* strides,
    const cuuint32_t* spans, const cuuint32_t* steps,
    CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if (Number(map) % alignof(CUtensorMap) != 0 ||
      type != CU_TENSOR_MAP_DATA_TYPE_UINT16 ||
      interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      swizzle != CU_TENSOR_MAP_SWIZZLE_128B ||
      promotion != CU_TENSOR_MAP_L2_PROMOTION_L2_128B ||
      fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  // A launch shows a map as its address.
  map->opaque[0] = Number(address);
  std::ostringstream axes;
  for (cuuint32_t i = 0; i < rank; ++i) {
    if (i > 0) axes << " " << strides[i - 1] << " ";
    axes << spans[i] << "/" << steps[i] << "/" << extents[i];
  }
  return Record("map", axes.str());
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* /*image*/) {
  *module = MakeHandle<CUmodule>(1);
  return BreaksCapture() ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                         : Record("load");
}

CUresult cuModuleUnload(CUmodule /*module*/) { return Record("unload"); }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/,
                             const char* name) {
  if (state.functions.empty()) {
    static Function any("any", 0);
    *function = reinterpret_cast<CUfunction>(&any);
    return CUDA_SUCCESS;
  }
  const auto found = state.functions.find(name);
  if (found == state.functions.end()) return CUDA_ERROR_NOT_FOUND;
  *function = reinterpret_cast<CUfunction>(&*found);
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction /*function*/,
                            CUfunction_attribute attribute, int value) {
  return attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
             ? Record("shared", value)
             : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
  *pointer = state.kernel ? Number(operator new(bytes, kAligned)) : kAllocation;
  return BreaksCapture() ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                         : Record("allocate", bytes);
}

CUresult cuMemFree(CUdeviceptr pointer) {
  if (state.kernel) operator delete(MakeHandle<void*>(pointer), kAligned);
  return Record("free", pointer);
}

CUresult cuMemAllocAsync(CUdeviceptr* pointer, size_t bytes, CUstream stream) {
  *pointer = kStreamAllocation;
  return Record("allocate_async", bytes, "on", Number(stream));
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) {
  return Record("free_async", pointer, "on", Number(stream));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes,
                           CUstream stream) {
  if (state.kernel) std::memcpy(MakeHandle<void*>(to), from, bytes);
  return Record("upload", to, *static_cast<const float*>(from), bytes, "on",
                Number(stream));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return Record("copy", to, from, bytes, "on", Number(stream));
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  if (state.kernel) std::memcpy(to, MakeHandle<void*>(from), bytes);
  return Record("download", from, bytes);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  state.capturing = true;
  return Record("capture", Number(stream));
}

CUresult cuStreamEndCapture(CUstream /*stream*/, CUgraph* graph) {
  state.capturing = false;
  *graph = MakeHandle<CUgraph>(20);
  return Record("end_capture");
}

// NOLINTNEXTLINE(google-runtime-int)
CUresult cuGraphInstantiate(CUgraphExec* exec, CUgraph graph,
                            unsigned long long /*flags*/) {
  *exec = MakeHandle<CUgraphExec>(Number(graph) + 1);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  return Record("replay", Number(exec), "on", Number(stream));
}

CUresult cuGraphExecDestroy(CUgraphExec /*exec*/) { return CUDA_SUCCESS; }
CUresult cuGraphDestroy(CUgraph /*graph*/) { return CUDA_SUCCESS; }

// An event's number is its time in milliseconds.
CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  static uintptr_t events = 0;
  *event = MakeHandle<CUevent>(++events);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent /*event*/, CUstream /*stream*/) {
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  *milliseconds = static_cast<float>(Number(end) - Number(start));
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent /*event*/) { return CUDA_SUCCESS; }

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  *stream = MakeHandle<CUstream>(9);
  return flags == CU_STREAM_NON_BLOCKING ? CUDA_SUCCESS
                                         : CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

CUresult cuStreamSynchronize(CUstream stream) {
  return Record("synchronize", Number(stream));
}

CUresult cuStreamDestroy(CUstream /*stream*/) { return CUDA_SUCCESS; }

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle,
                          void** parameters, void** /*extra*/) {
  if (state.kernel) {
    state.kernel(config->blockDimX * config->blockDimY * config->blockDimZ,
                 parameters);
  }
  const auto& [name, count] = *reinterpret_cast<const Function*>(handle);
  std::ostringstream call;
  call << name << "<" << config->gridDimX << "x" << config->gridDimY << "x"
       << config->gridDimZ << ", " << config->blockDimX << "x"
       << config->blockDimY << "x" << config->blockDimZ << ", "
       << config->sharedMemBytes << ">(";
  for (int i = 0; i < count; ++i) {
    call << (i == 0 ? "" : ", ") << *static_cast<uint64_t*>(parameters[i]);
  }
  call << ")";
  if (config->numAttrs == 1 &&
      config->attrs->id ==
          CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
      config->attrs->value.programmaticStreamSerializationAllowed == 1) {
    call << " early";
  }
  return Record("launch", call.str(), "on", Number(config->hStream));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
