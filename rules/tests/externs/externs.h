#ifndef KILN_RULES_TESTS_EXTERNS_EXTERNS_H_
#define KILN_RULES_TESTS_EXTERNS_EXTERNS_H_

extern "C" {

// Fails if a score is NaN.
int test_top2(void* const* buffers);
int test_cube(void* const* buffers);

// How many times test_cube has run.
int test_cube_calls();
}

#endif  // KILN_RULES_TESTS_EXTERNS_EXTERNS_H_
