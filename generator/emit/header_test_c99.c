/* Entry points for header_test, which also shows that the header is C99. */
#include <stdint.h>

#include "generator/emit/sample.h"

int sample_fixed(void* const* buffers, void* workspace,
                 const kiln_context* context) {
  ((char*)workspace)[sample_fixed_workspace_bytes - 1] = 0;
  *(float*)buffers[1] += ((const float*)buffers[0])[5];
  return context != 0 ? KILN_OK : KILN_BAD_INDEX;
}

/* The others return what they were given, as a number above any status. */
int sample_fixed_cuda(void* const* buffers, void* workspace,
                      const kiln_cuda_context* context) {
  (void)buffers;
  (void)workspace;
  return *(int*)context->stream + *context->error_flag;
}

int sample_ragged(void* const* buffers, void* workspace,
                  const kiln_context* context) {
  (void)workspace;
  (void)context;
  return (int)(100 + 10 * *(int64_t*)buffers[3] + *(int64_t*)buffers[4]);
}

int sample_doubled(void* const* buffers, void* workspace,
                   const kiln_context* context) {
  (void)workspace;
  (void)context;
  return (int)(100 + *(int64_t*)buffers[1]);
}

int sample_names(void* const* buffers, void* workspace,
                 const kiln_context* context) {
  (void)buffers;
  (void)workspace;
  (void)context;
  return KILN_OK;
}

int sample_cuda_load(void) { return KILN_CUDA_NO_DRIVER; }
