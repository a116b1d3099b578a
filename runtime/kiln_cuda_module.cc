#include "runtime/kiln_cuda_module.h"

#include <atomic>
#include <mutex>
#include <new>

#include "runtime/kiln_cuda_script.h"

namespace kiln::internal {
namespace {

using cuda_driver::Driver;
using cuda_driver::Handle;
using cuda_driver::Result;
using cuda_driver::StatusOf;

// A list that only grows, at its head, so that readers need no lock. Its keys
// are never reused, as a context's or a table's address may be.
std::atomic<const CudaModule*> modules{nullptr};
std::mutex loading;

const CudaModule* Lookup(std::uint64_t context_id, std::int64_t fingerprint) {
  const CudaModule* module = modules.load(std::memory_order_acquire);
  while (module != nullptr && (module->context_id != context_id ||
                               module->fingerprint != fingerprint)) {
    module = module->next;
  }
  return module;
}

Result CurrentContextId(const Driver& driver, std::uint64_t& id) {
  Handle context = nullptr;
  if (const Result r = driver.get_context(&context)) return r;
  if (context == nullptr) {
    int device = 0;
    if (const Result r = driver.get_device(&device, 0)) return r;
    if (const Result r = driver.retain_primary_context(&context, device)) {
      return r;
    }
    if (const Result r = driver.set_context(context)) return r;
  }
  return driver.get_context_id(context, &id);
}

class Loader {
 public:
  Loader(const Driver& driver, const void* const* table, CudaModule& module)
      : driver_(driver),
        table_(table),
        script_(static_cast<const std::int64_t*>(table[cuda_script::kScript])),
        module_(module) {}

  // Leaves nothing behind if it fails.
  int Load() {
    // The first call may come during a capture, which forbids loading and
    // allocating unless the thread says that they are no part of it.
    int mode = cuda_driver::kCaptureModeRelaxed;
    if (const Result r = driver_.exchange_capture_mode(&mode)) {
      return StatusOf(r);
    }
    int status = StatusOf(
        driver_.load_module(&module_.handle, table_[cuda_script::kFatbin]));
    if (status == KILN_OK) {
      status = LoadVariant();
      if (status != KILN_OK) {
        if (module_.constants != 0) driver_.free(module_.constants);
        driver_.unload_module(module_.handle);
      }
    }
    driver_.exchange_capture_mode(&mode);
    return status;
  }

 private:
  Result GetFunction(Handle& function, std::int64_t name) const {
    return driver_.get_function(
        &function, module_.handle,
        static_cast<const char*>(table_[cuda_script::kNames]) + name);
  }

  int LoadVariant() {
    int device = 0;
    if (const Result r = driver_.get_context_device(&device)) {
      return StatusOf(r);
    }
    if (const Result r = driver_.get_device_attribute(
            &module_.processors, cuda_driver::kMultiprocessorCount, device)) {
      return StatusOf(r);
    }
    for (std::int64_t i = 0; i < script_[1]; ++i) {
      const std::int64_t* const variant = script_ + script_[2 + i];
      Handle marker = nullptr;
      const Result found = GetFunction(marker, variant[0]);
      if (found == cuda_driver::kErrorNotFound) continue;
      if (found != 0) return StatusOf(found);
      module_.variant = i;
      module_.launches_overlap = variant[1] != 0;
      module_.functions = variant + 4 - script_;
      const int status = LoadKernels(script_ + variant[2]);
      return status != KILN_OK ? status
                               : StatusOf(LoadConstants(script_ + variant[3]));
    }
    return KILN_CUDA_MISSING_ARCHITECTURE;
  }

  int LoadKernels(const std::int64_t* word) {
    const std::int64_t count = *word++;
    module_.kernels.reset(new (std::nothrow)
                              CudaKernel[static_cast<std::size_t>(count)]);
    if (module_.kernels == nullptr) return KILN_OUT_OF_MEMORY;
    for (CudaKernel* kernel = module_.kernels.get();
         kernel != module_.kernels.get() + count; ++kernel) {
      if (const Result r = GetFunction(kernel->function, *word++)) {
        return StatusOf(r);
      }
      for (unsigned& threads : kernel->block) {
        threads = static_cast<unsigned>(*word++);
      }
      kernel->shared_bytes = static_cast<unsigned>(*word++);
      // A kernel must ask for more than 48 KiB.
      const Result r = driver_.set_function_attribute(
          kernel->function, cuda_driver::kMaxDynamicSharedSizeBytes,
          static_cast<int>(kernel->shared_bytes));
      if (r == cuda_driver::kErrorInvalidValue) {
        return KILN_CUDA_MISSING_ARCHITECTURE;
      }
      if (r != 0) return StatusOf(r);
    }
    return KILN_OK;
  }

  Result LoadConstants(const std::int64_t* word) {
    const auto bytes = static_cast<std::size_t>(*word++);
    if (bytes == 0) return 0;
    if (const Result r = driver_.allocate(&module_.constants, bytes)) return r;
    return cuda_driver::RunOnOwnStream([&](Handle stream) {
      Result result = 0;
      for (std::int64_t left = *word++; left > 0 && result == 0;
           --left, word += 3) {
        result = driver_.upload(
            module_.constants + static_cast<std::uint64_t>(word[1]),
            table_[word[0]], static_cast<std::size_t>(word[2]), stream);
      }
      return result;
    });
  }

  const Driver& driver_;
  const void* const* table_;
  const std::int64_t* script_;
  CudaModule& module_;
};

}  // namespace

int FindCudaModule(const void* const* table, const CudaModule*& module) {
  const Driver& driver = cuda_driver::GetDriver();
  if (driver.status != KILN_OK) return driver.status;
  std::uint64_t context_id = 0;
  if (const Result r = CurrentContextId(driver, context_id)) return StatusOf(r);
  const std::int64_t fingerprint =
      *static_cast<const std::int64_t*>(table[cuda_script::kScript]);
  module = Lookup(context_id, fingerprint);
  if (module != nullptr) return KILN_OK;

  const std::scoped_lock lock(loading);
  module = Lookup(context_id, fingerprint);
  if (module != nullptr) return KILN_OK;
  std::unique_ptr<CudaModule> loaded(new (std::nothrow) CudaModule);
  if (loaded == nullptr) return KILN_OUT_OF_MEMORY;
  const int status = Loader(driver, table, *loaded).Load();
  if (status != KILN_OK) return status;
  loaded->context_id = context_id;
  loaded->fingerprint = fingerprint;
  loaded->next = modules.load(std::memory_order_relaxed);
  module = loaded.release();
  modules.store(module, std::memory_order_release);
  return KILN_OK;
}

}  // namespace kiln::internal
