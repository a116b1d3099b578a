#ifndef KILN_TARGETS_CUDA_CODEGEN_H_
#define KILN_TARGETS_CUDA_CODEGEN_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "targets/cpu/codegen.h"
#include "targets/cuda/assembler.h"
#include "targets/cuda/variant.h"

namespace kiln::cuda {

struct Library {
  std::vector<std::string> symbols;  // one for each function
  std::string load_symbol;
  std::vector<Variant> variants;   // at least one; no two for one machine
  std::string upload_symbol = {};  // empty unless weights are external
};

struct Code {
  // Machine code for each variant, and the oldest one's PTX for newer cards.
  std::string fatbin;
  // The entry points, which the CPU's object holds. They embed the fatbin and
  // the constants, and call runtime/'s launcher.
  std::vector<cpu::Forwarder> forwarders;
};

absl::StatusOr<Code> GenerateCode(const Library& library, const Tools& tools);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_CODEGEN_H_
