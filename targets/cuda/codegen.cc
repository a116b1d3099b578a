#include "targets/cuda/codegen.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "targets/cuda/host_table.h"
#include "targets/cuda/ptx.h"

namespace kiln::cuda {

absl::StatusOr<Code> GenerateCode(const Library& library, const Tools& tools) {
  std::vector<Image> images;
  for (const Variant& variant : library.variants) {
    Image& image = images.emplace_back(variant.machine.capability);
    ABSL_ASSIGN_OR_RETURN(image.ptx, GeneratePtx(variant));
    ABSL_ASSIGN_OR_RETURN(Cubin cubin,
                          Assemble(image.ptx, variant.machine, tools));
    image.cubin = std::move(cubin.bytes);
  }
  std::ranges::sort(images, {}, &Image::capability);
  Code code;
  ABSL_ASSIGN_OR_RETURN(code.fatbin, MakeFatbin(images, tools));
  ABSL_ASSIGN_OR_RETURN(const HostTable table,
                        MakeHostTable(library.variants, code.fatbin));
  code.forwarders.push_back({library.load_symbol, "kiln_cuda_load_2", table});
  if (!library.upload_symbol.empty()) {
    code.forwarders.push_back(
        {library.upload_symbol, "kiln_cuda_upload_2", table});
  }
  for (size_t i = 0; i < library.symbols.size(); ++i) {
    code.forwarders.push_back(
        {library.symbols[i], "kiln_cuda_call_2", ForFunction(table, i)});
  }
  return code;
}

}  // namespace kiln::cuda
