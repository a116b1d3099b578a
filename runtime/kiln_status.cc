#include "runtime/kiln_abi.h"

const char* kiln_status_message(int code) {
  switch (code) {
    case KILN_OK:
      return "ok";
    case KILN_WRONG_SIZE:
      return "an argument has the wrong size";
    case KILN_OVERLAP:
      return "an output overlaps another argument";
    case KILN_BAD_RUNTIME_SIZE:
      return "a run-time size is out of range, or arguments disagree about it";
    case KILN_BAD_INDEX:
      return "an index read from the data is out of range";
    case KILN_UNSUPPORTED_CPU:
      return "this CPU runs none of the library's cpu_targets";
    case KILN_EXTERN_FAILED:
      return "an extern function failed";
    case KILN_OUT_OF_MEMORY:
      return "out of memory";
    case KILN_CUDA_NO_DRIVER:
      return "no driver (libcuda.so.1) for CUDA 13 or later was found";
    case KILN_CUDA_NO_DEVICE:
      return "no CUDA device is available";
    case KILN_CUDA_MISSING_ARCHITECTURE:
      return "this GPU runs none of the library's cuda_archs";
    case KILN_CUDA_MISALIGNED_POINTER:
      return "a device pointer is misaligned";
    case KILN_CUDA_DRIVER_ERROR:
      return "the CUDA driver reported an error";
    case KILN_WEIGHTS_UNREADABLE:
      return "the weights file cannot be opened";
    case KILN_WEIGHTS_DAMAGED:
      return "the weights file is damaged, or was not packed by kiln";
    case KILN_WEIGHTS_MISMATCH:
      return "the weights file was packed for another build of the library";
    case KILN_WEIGHTS_NOT_LOADED:
      return "no weights have been loaded";
    case KILN_WEIGHTS_NO_CHECKSUM:
      return "the weights file has no checksum to verify; pack it again";
    default:
      return "unknown status code";
  }
}
