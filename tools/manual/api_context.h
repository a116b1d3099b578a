// What the C++ and C of docs/api.md take for granted.
#include <stdio.h>

#include "tools/manual/layers.h"
#include "tools/manual/served.h"

extern float x[256 * 768], y[256 * 3072];
extern float *device_input, *device_output;
extern void *stream, *workspace, *device_workspace;

#ifdef __cplusplus
#include <vector>

extern kiln::DeviceView<const float, 256, 768> d_x;
extern kiln::DeviceView<float, 256, 3072> d_y;
int omp_get_max_threads();
#endif
