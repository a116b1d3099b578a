#include "rules/tests/externs/externs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

namespace {

int cube_calls = 0;

}  // namespace

int test_top2(void* const* buffers) {
  const auto* scores = static_cast<const float*>(buffers[0]);
  if (std::any_of(scores, scores + 5, [](float x) { return std::isnan(x); }))
    return 1;
  std::array<int32_t, 5> ids = {0, 1, 2, 3, 4};
  std::ranges::sort(ids, {}, [&](int32_t id) { return -scores[id]; });
  std::copy_n(ids.begin(), 2, static_cast<int32_t*>(buffers[1]));
  return 0;
}

int test_cube(void* const* buffers) {
  ++cube_calls;
  const auto* x = static_cast<const float*>(buffers[0]);
  std::transform(x, x + 5, static_cast<float*>(buffers[1]),
                 [](float value) { return value * value * value; });
  return 0;
}

int test_cube_calls() { return cube_calls; }
