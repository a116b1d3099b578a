// Small problems compiled for their sizes, on Eigen (-DEIGEN), libxsmm (-DXSMM)
// or plain loops.
//   -DPRODUCT=batch,m,k,n  buffers: a, b, c
//   -DWIDTHS=w0,w1,...     a batch-1 ELU perceptron; buffers: x, each layer's
//                          k x n weights and bias, y
#include <algorithm>
#include <cmath>

#if defined(EIGEN)
#include <Eigen/Core>

template <int Rows, int Columns>
using Matrix = Eigen::Map<Eigen::Matrix<float, Rows, Columns, Eigen::RowMajor>>;

template <int M, int K, int N>
void Product(float* a, float* b, float* c) {
  if constexpr (M * K * N <= 16 * 16 * 16)
    Matrix<M, N>(c).noalias() = Matrix<M, K>(a).lazyProduct(Matrix<K, N>(b));
  else
    Matrix<M, N>(c).noalias() = Matrix<M, K>(a) * Matrix<K, N>(b);
}

#elif defined(XSMM)
#include <libxsmm.h>

template <int M, int K, int N>
void Product(float* a, float* b, float* c) {
  // Column-major, so the operands swap.
  constexpr float one = 1, zero = 0;
  constexpr int prefetch = LIBXSMM_PREFETCH_NONE;
  static const auto kernel = libxsmm_smmdispatch(
      N, M, K, nullptr, nullptr, nullptr, &one, &zero, nullptr, &prefetch);
  kernel(b, a, c);
}

#else
template <int M, int K, int N>
void Product(float* __restrict a, float* __restrict b, float* __restrict c) {
  for (int i = 0; i < M; i++) {
    float row[N] = {};
    for (int k = 0; k < K; k++)
      for (int j = 0; j < N; j++) row[j] += a[i * K + k] * b[k * N + j];
    std::copy_n(row, N, c + i * N);
  }
}
#endif

template <int N>
void Elu(float* x) {
#ifdef EIGEN
  auto v = Matrix<1, N>(x).array();
  v = v.max(0.f) + v.min(0.f).exp() - 1.f;
#else
  for (int i = 0; i < N; i++)
    x[i] = std::max(x[i], 0.f) + std::exp(std::min(x[i], 0.f)) - 1;
#endif
}

template <int Batch, int M, int K, int N>
void Products(float* a, float* b, float* c) {
  for (int i = 0; i < Batch; i++)
    Product<M, K, N>(a + i * M * K, b + i * K * N, c + i * M * N);
}

template <int K, int N, int... Rest>
void Perceptron(float* x, float* const* buffers) {
  alignas(64) float y[N];
  Product<1, K, N>(x, buffers[0], y);
  for (int i = 0; i < N; i++) y[i] += buffers[1][i];
  if constexpr (sizeof...(Rest) > 0)
    Elu<N>(y), Perceptron<N, Rest...>(y, buffers + 2);
  else
    std::copy_n(y, N, buffers[2]);
}

extern "C" int run(float* const* buffers, void*, const void*) {
#ifdef PRODUCT
  Products<PRODUCT>(buffers[0], buffers[1], buffers[2]);
#else
  Perceptron<WIDTHS>(buffers[0], buffers + 1);
#endif
  return 0;
}
