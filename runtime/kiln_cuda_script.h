// How a generated object describes its CUDA functions to the launcher.
//
// Each entry point of the object passes on its arguments and a table of
// pointers. The table's script is an array of int64_t, in which a position is
// an index into the script and a name is an offset into the table's names:
//
//   script     fingerprint, count, count x position of a variant
//   variant    name of its marker kernel, whether launches may overlap,
//              position of kernels, position of constants,
//              position of a function for each function
//   kernels    count, count x (name, threads x, y and z, shared bytes)
//   constants  total bytes, count, count x (table entry, offset, bytes)
//   function   buffers, workspace bytes, count,
//              count x (least and greatest value of a size), actions
//   actions    any number of Action, then Action::kEnd
//   address    Space, index of a buffer, value of an offset in bytes
//   map        address, bytes of an element, bytes of the swizzle, rank, rank x
//              (value of the extent, value of the stride in bytes, span, step)
//   value      a tree of Value, operators first
//
// A variant is one architecture's code. The driver picks one from the fatbin,
// and the launcher learns which by looking for the markers.
#ifndef KILN_RUNTIME_KILN_CUDA_SCRIPT_H_
#define KILN_RUNTIME_KILN_CUDA_SCRIPT_H_

#include <cstdint>

#include "runtime/kiln_abi.h"

namespace kiln::cuda_script {

// Constants and extern functions follow these.
enum TableEntry : std::uint8_t {
  kFunctionIndex,  // one int64_t
  kScript,
  kNames,
  kFatbin,
  kFixedEntries,
};

enum class Action : std::uint8_t {
  kEnd,
  // kernel, 3 x value of the grid, count, count x address, count, count x
  // value, count, count x map. The error flag is a parameter too, before the
  // maps.
  kLaunch,
  kExtern,  // table entry, count, count x address
  kCopy,    // address from, address to, value of the bytes
  kRepeat,  // value of the turns, position after the actions, actions
};

enum class Space : std::uint8_t { kBuffer, kConstants, kWorkspace };

enum class Value : std::uint8_t {
  kNumber,      // the number
  kSize,        // which run-time size
  kTurn,        // of which enclosing repeat, counting from the outermost
  kProcessors,  // of the device
  // These have two values as operands.
  kAdd,
  kMul,
  kFloorDiv,
  kMod,
  kMin,
  kMax,
};

// Parameters take 8 bytes each, of the 4096 that every driver allows.
inline constexpr int kMaxParameters = 512;
inline constexpr int kMaxTensorMaps = 16;
inline constexpr int kMaxRepeatDepth = 16;
inline constexpr int kBufferAlignment = 16;
inline constexpr int kWorkspaceAlignment = 64;

// An extern enqueues its work on `stream`, and returns 0 for success.
using Extern = int (*)(void* const* buffers, void* stream);

}  // namespace kiln::cuda_script

// The number in these names changes with the format, so that an object and a
// runtime that disagree do not link.
extern "C" {
int kiln_cuda_call_2(void* const* buffers, void* workspace,
                     const kiln_cuda_context* context,
                     const void* const* table);
// Ignores its first three arguments.
int kiln_cuda_load_2(void* const* buffers, void* workspace,
                     const kiln_cuda_context* context,
                     const void* const* table);
// Copies the section of `weights` for this device's variant to new memory.
int kiln_cuda_upload_2(const kiln_weights* weights, void** device,
                       const void* unused, const void* const* table);
}

#endif  // KILN_RUNTIME_KILN_CUDA_SCRIPT_H_
