#include <cstdio>
#include <vector>

#include "app/cpu.h"

// With x[i, k] = i and w = 1 / 8, row i of the result is max(25 i - 100, 0).
bool LayerIsRight() {
  std::vector<float> x, expected;
  for (int i = 0; i < 96; ++i) {
    x.insert(x.end(), 200, i);
    expected.insert(expected.end(), 150, i < 4 ? 0 : 25 * i - 100);
  }
  std::vector<float> y(96 * 150);
  const kiln::Status status =
      cpu::layer(x, std::vector<float>(200 * 150, 0.125F), y);
  std::puts(status.message());
  return status.ok() && y == expected;
}
