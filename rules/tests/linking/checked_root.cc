#include <cmath>

extern "C" int test_checked_root(void* const* buffers) {
  const float x = *static_cast<const float*>(buffers[0]);
  *static_cast<float*>(buffers[1]) = std::sqrt(x);
  return x < 0 ? 1 : 0;
}
