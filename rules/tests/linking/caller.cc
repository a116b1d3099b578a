// Compiled once for each library; see caller.bzl.
#include KERNEL_HEADER

float CALLER(float x) {
  float y = 0;
  return k::f(x, y).ok() ? y : -1;
}
