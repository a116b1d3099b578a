#include "rules/tests/externs/externs.h"

#include <cmath>
#include <vector>

#include "gtest/gtest.h"
#include "rules/tests/externs/called.h"
#include "rules/tests/externs/replaced.h"

namespace {

using Floats = std::vector<float>;

TEST(Externs, RunBetweenTasksAndReportFailure) {
  Floats x = {3, -1, 2, 0, 1};
  Floats values(2);
  ASSERT_TRUE(called::best(x, values).ok());
  EXPECT_EQ(values, (Floats{-10, 0}));
  x[2] = NAN;
  EXPECT_EQ(called::best(x, values).code(), KILN_EXTERN_FAILED);
}

TEST(Externs, HaveABodyForGradientsAndSchedules) {
  const Floats x = {3, -1, 2, 0, 1};
  for (const bool is_called : {true, false}) {
    Floats y(5);
    Floats dx(5);
    const int before = test_cube_calls();
    ASSERT_TRUE(
        (is_called ? called::slope(x, y, dx) : replaced::slope(x, y, dx)).ok());
    EXPECT_EQ(test_cube_calls() - before, is_called ? 1 : 0);
    EXPECT_EQ(y, (Floats{27, -1, 8, 0, 1}));
    EXPECT_EQ(dx, (Floats{27, 3, 12, 0, 3}));
  }
}

}  // namespace
