#include <cstdio>
#include <vector>

#include "geometry.h"

int main() {
  const std::vector<float> points = {3, 4, 5, 12};
  std::vector<float> lengths(2);
  const kiln::Status status = geometry::lengths(points, lengths);
  std::printf("%s: %g %g\n", status.message(), lengths[0], lengths[1]);
  return lengths == std::vector<float>{5, 13} ? 0 : 1;
}
