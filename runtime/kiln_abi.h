/* The C interface between generated kernels and their callers. C99.
 *
 * Every function of a library has these entry points, which its generated
 * header declares:
 *
 *   int symbol(void* const* buffers, void* workspace,
 *              const kiln_context* context);
 *   int cuda_symbol(void* const* buffers, void* workspace,
 *                   const kiln_cuda_context* context);
 *
 * `buffers` holds the inputs and inouts as declared, the outputs, then a host
 * pointer to an int64_t for each run-time size. Tensors are dense, row-major
 * and aligned to their element; one that is written overlaps no other.
 * `workspace` has the size that the header states, and may be dirty and
 * unaligned. The result is a kiln_status_code. In a library with external
 * weights, those come first in `buffers`.
 */
#ifndef KILN_RUNTIME_KILN_ABI_H_
#define KILN_RUNTIME_KILN_ABI_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* These values are compiled into objects, so they never change. */
enum kiln_status_code {
  KILN_OK = 0,
  /* An argument or the workspace has the wrong number of elements. */
  KILN_WRONG_SIZE = 1,
  /* Memory that the call writes overlaps another argument. */
  KILN_OVERLAP = 2,
  /* A run-time size is out of range, or arguments disagree about it. */
  KILN_BAD_RUNTIME_SIZE = 3,
  /* An index read from the data was out of range. No stray access was made. */
  KILN_BAD_INDEX = 4,
  /* The object holds no variant that this CPU runs. */
  KILN_UNSUPPORTED_CPU = 5,
  /* An extern function returned a value other than 0. */
  KILN_EXTERN_FAILED = 6,
  KILN_OUT_OF_MEMORY = 7,
  KILN_CUDA_NO_DRIVER = 8,
  KILN_CUDA_NO_DEVICE = 9,
  /* The fatbin holds no code that this GPU runs. */
  KILN_CUDA_MISSING_ARCHITECTURE = 10,
  KILN_CUDA_MISALIGNED_POINTER = 11,
  KILN_CUDA_DRIVER_ERROR = 12,
  /* The file of external weights cannot be opened or mapped. */
  KILN_WEIGHTS_UNREADABLE = 13,
  /* It has changed since it was packed, or is no such file at all. */
  KILN_WEIGHTS_DAMAGED = 14,
  /* It was packed for a library with another layout hash. */
  KILN_WEIGHTS_MISMATCH = 15,
  KILN_WEIGHTS_NOT_LOADED = 16,
  /* KILN_VERIFY_ALWAYS was asked for, but the file has no checksum. */
  KILN_WEIGHTS_NO_CHECKSUM = 17
};

/* How a CPU kernel may use threads. NULL means the calling thread only.
 *
 * A kernel calls `parallel_for` with `count` at most `threads`, and at most the
 * `max_threads` that it was built with. `parallel_for` must call
 * `body(closure, slot)` exactly once for each slot in [0, count) and return
 * when all have finished. Slots never wait for each other, so they may run on
 * any threads, or one after another. The slot picks a share of the work and its
 * scratch memory; running a slot on the same thread every time, slot 0 on the
 * caller, keeps both in that core's cache.
 */
typedef struct kiln_context {
  int32_t threads;
  void (*parallel_for)(void* user, int32_t count,
                       void (*body)(void* closure, int32_t slot),
                       void* closure);
  void* user;
} kiln_context;

/* Where a CUDA kernel runs. NULL means the default stream and no flag. */
typedef struct kiln_cuda_context {
  /* A CUstream or cudaStream_t; NULL is the default stream. */
  void* stream;
  /* Device memory, or NULL. A kernel that meets a bad index in its data stores
   * KILN_BAD_INDEX here; nothing clears it. */
  int32_t* error_flag;
} kiln_cuda_context;

/* The shared thread pool. It has KILN_NUM_THREADS threads if that variable is
 * a positive number, else one for each CPU that the process may use. A call
 * that finds the pool busy runs on its own thread. */
const kiln_context* kiln_default_context(void);

/* A mapped file of external weights. */
typedef struct kiln_weights {
  void* data; /* buffers[0] of a CPU function; read-only */
  void* file;
  size_t file_bytes;
} kiln_weights;

/* When opening a file reads all of it, to compare it with its checksum. */
enum kiln_verify {
  KILN_VERIFY_IF_SMALL = 0, /* if it has one, and is at most 256 MiB long */
  KILN_VERIFY_ALWAYS = 1,
  KILN_VERIFY_NEVER = 2
};

/* Maps the file at `path`, which must have the `layout` that the library's
 * header states. If it fails, `weights` is all zeros. While it is mapped the
 * file may be renamed over or deleted, but not written to. */
int kiln_weights_open_with(const char* path, uint64_t layout,
                           enum kiln_verify verify, kiln_weights* weights);
/* The same, with KILN_VERIFY_IF_SMALL. */
int kiln_weights_open(const char* path, uint64_t layout, kiln_weights* weights);
/* Leaves `weights` all zeros, and does nothing else if it is so already. */
void kiln_weights_close(kiln_weights* weights);
/* Frees what a library's `cuda_upload` function gave, unless it is NULL. */
void kiln_cuda_free_weights(void* device);

/* Describes any status code, in a string that lives for ever. */
const char* kiln_status_message(int code);

#ifdef __cplusplus
}
#endif

#endif /* KILN_RUNTIME_KILN_ABI_H_ */
