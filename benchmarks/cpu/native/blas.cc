// Products and 1x1 convolutions on OpenBLAS or, with -DMKL, on MKL.
#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "problem.h"

enum {
  kRowMajor = 101,
  kPlain = 111,
  kTransposed = 112,
  kPacked = 151,
  kA = 161,
  kB = 162
};

// Declared here so that the libraries' headers need not be installed.
extern "C" {
void cblas_sgemm(int, int, int, int, int, int, float, const float*, int,
                 const float*, int, float, float*, int);
void cblas_sgemv(int, int, int, int, float, const float*, int, const float*,
                 int, float, float*, int);
size_t cblas_sgemm_pack_get_size(int, int, int, int);
void cblas_sgemm_pack(int, int, int, int, int, int, float, const float*, int,
                      float*);
void cblas_sgemm_compute(int, int, int, int, int, int, const float*, int,
                         const float*, int, float, float*, int);
void cblas_sgemm_batch_strided(int, int, int, int, int, int, float,
                               const float*, int, int, const float*, int, int,
                               float, float*, int, int, int);
int mkl_cblas_jit_create_sgemm(void**, int, int, int, int, int, int, float, int,
                               int, float, int);
using JitKernel = void(void*, float*, float*, float*);
JitKernel* mkl_jit_get_sgemm_ptr(void*);
}

static float* Allocate(size_t bytes) {
  return static_cast<float*>(std::aligned_alloc(4096, (bytes | 4095) + 1));
}

Kernel* prepare(const Problem* problem, const char* name) {
  const Problem p = *problem;
  const std::string_view method = name;
  const bool conv = p.kernel > 0;  // the weights are then the left operand
  if (p.quantized || p.relu ||
      (conv && (p.kernel * p.stride * p.groups * p.batch > 1 || p.bias)))
    return nullptr;
  const int m = conv ? p.n : p.m, k = p.k, n = conv ? p.side * p.side : p.n;
  const float beta = p.bias ? 1 : 0;
  float* weights = static_cast<float*>(p.weights);

  auto each = [=](int count, auto product) {
    return new Kernel([=](void* const* buffers) {
      auto buffer = [=](int i) { return static_cast<float*>(buffers[i]); };
      float* a = conv ? weights : buffer(0);
      float* b = conv ? buffer(0) : weights ? weights : buffer(1);
      float* c = buffer(weights ? 1 : 2);
      for (int row = 0; p.bias && row < p.batch * m; row++)
        std::copy_n(p.bias, n, c + row * n);
      for (int i = 0; i < count; i++)
        product(a + i * m * k, weights ? b : b + i * k * n, c + i * m * n);
    });
  };

  if (method == "sgemm") {
    return each(p.batch, [=](float* a, float* b, float* c) {
      if (m == 1)
        return cblas_sgemv(kRowMajor, kTransposed, k, n, 1, b, n, a, 1, beta, c,
                           1);
      cblas_sgemm(kRowMajor, kPlain, kPlain, m, n, k, 1, a, k, b, n, beta, c,
                  n);
    });
  }
  if (method == "transposed" && weights && !conv) {
    float* t = Allocate(sizeof(float) * k * n);
    for (int i = 0; i < k * n; i++) t[i % n * k + i / n] = weights[i];
    return each(p.batch, [=](float* a, float*, float* c) {
      if (m == 1)
        return cblas_sgemv(kRowMajor, kPlain, n, k, 1, t, k, a, 1, beta, c, 1);
      cblas_sgemm(kRowMajor, kPlain, kTransposed, m, n, k, 1, a, k, t, k, beta,
                  c, n);
    });
  }
#ifdef MKL
  if (method == "packed" && weights) {
    float* packed =
        Allocate(cblas_sgemm_pack_get_size(conv ? kA : kB, m, n, k));
    cblas_sgemm_pack(kRowMajor, conv ? kA : kB, kPlain, m, n, k, 1, weights,
                     conv ? k : n, packed);
    return each(p.batch, [=](float* a, float* b, float* c) {
      if (conv)
        return cblas_sgemm_compute(kRowMajor, kPacked, kPlain, m, n, k, packed,
                                   k, b, n, beta, c, n);
      cblas_sgemm_compute(kRowMajor, kPlain, kPacked, m, n, k, a, k, packed, n,
                          beta, c, n);
    });
  }
  if (method == "batched" && p.batch > 1 && !weights) {
    return each(1, [=](float* a, float* b, float* c) {
      cblas_sgemm_batch_strided(kRowMajor, kPlain, kPlain, m, n, k, 1, a, k,
                                m * k, b, n, k * n, beta, c, n, m * n, p.batch);
    });
  }
  // The limit is SMALL in libraries.py.
  if (void* jit; method == "jit" && std::max({m, n, k}) <= 192) {
    mkl_cblas_jit_create_sgemm(&jit, kRowMajor, kPlain, kPlain, m, n, k, 1, k,
                               n, beta, n);
    return each(p.batch,
                [=, kernel = mkl_jit_get_sgemm_ptr(jit)](
                    float* a, float* b, float* c) { kernel(jit, a, b, c); });
  }
#endif
  return nullptr;
}
