#ifndef KILN_TARGETS_CUDA_ASSEMBLER_H_
#define KILN_TARGETS_CUDA_ASSEMBLER_H_

// Runs NVIDIA's tools. What they return depends only on what they are given.

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "targets/cuda/machine.h"

namespace kiln::cuda {

// Paths, or names to look for on PATH.
struct Tools {
  std::string ptxas = "ptxas";
  std::string fatbinary = "fatbinary";
};

struct Cubin {
  std::string bytes;
  // What `ptxas -v` says of each function: registers, stack and spills.
  std::string report;
};

// A C75xx message is an error: ptxas calls it information, but it means that
// the code was made far slower than it was written.
absl::StatusOr<Cubin> Assemble(std::string_view ptx, const Machine& machine,
                               const Tools& tools);

struct Image {
  int capability = 0;
  std::string ptx = {};
  std::string cubin = {};
};

// Holds every cubin, and the PTX of the first image.
absl::StatusOr<std::string> MakeFatbin(std::span<const Image> images,
                                       const Tools& tools);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_ASSEMBLER_H_
