// The weights of a library that has `weights_mode = "external"`. Its header
// names these types `Weights` and `cuda::Weights`.
#ifndef KILN_RUNTIME_KILN_WEIGHTS_H_
#define KILN_RUNTIME_KILN_WEIGHTS_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "runtime/kiln_abi.h"
#include "runtime/kiln_status.h"

namespace kiln {

// A mapped file. Any number of calls may use it at once, and it must neither be
// loaded again nor destroyed until they return.
template <std::uint64_t kLayout>
class Weights {
 public:
  Weights() = default;
  Weights(Weights&& other) noexcept : file_(std::exchange(other.file_, {})) {}
  Weights& operator=(Weights&& other) noexcept {
    const Weights old(std::move(*this));
    file_ = std::exchange(other.file_, {});
    return *this;
  }
  ~Weights() { kiln_weights_close(&file_); }

  // If it fails, the weights that were loaded before stay.
  Status Load(const char* path, kiln_verify verify = KILN_VERIFY_IF_SMALL) {
    Weights loaded;
    const Status status(
        kiln_weights_open_with(path, kLayout, verify, &loaded.file_));
    if (status.ok()) *this = std::move(loaded);
    return status;
  }

  // What the C functions take as buffers[0]; null until a Load succeeds.
  const void* data() const { return file_.data; }

 private:
  kiln_weights file_ = {};
};

// A copy in the device memory of the CUDA context that is current at Load. It
// must outlive the work that calls enqueue.
template <std::uint64_t kLayout, int (*kUpload)(const kiln_weights*, void**)>
class DeviceWeights {
 public:
  // If it fails, the weights that were loaded before stay.
  Status Load(const char* path, kiln_verify verify = KILN_VERIFY_IF_SMALL) {
    kiln_weights file;
    void* device = nullptr;
    int code = kiln_weights_open_with(path, kLayout, verify, &file);
    if (code == KILN_OK) code = kUpload(&file, &device);
    kiln_weights_close(&file);
    if (code == KILN_OK) device_.reset(device);
    return Status(code);
  }

  // What the C functions take as buffers[0]; null until a Load succeeds.
  const void* data() const { return device_.get(); }

 private:
  struct Free {
    void operator()(void* device) const { kiln_cuda_free_weights(device); }
  };
  std::unique_ptr<void, Free> device_;
};

}  // namespace kiln

#endif  // KILN_RUNTIME_KILN_WEIGHTS_H_
