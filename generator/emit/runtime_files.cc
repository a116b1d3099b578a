#include "generator/emit/runtime_files.h"

#include <string_view>
#include <vector>

#include "absl/strings/match.h"

namespace kiln {

std::vector<RuntimeFile> RuntimeFiles(bool cuda) {
  constexpr std::string_view kFolder = "runtime/";
  std::vector<RuntimeFile> files;
  const auto add = [&](std::string_view name, std::string_view contents) {
    if (!cuda && absl::StrContains(name, "cuda")) return;
    // Headers stay where #include expects them.
    if (name.ends_with(".cc")) name.remove_prefix(kFolder.size());
    files.push_back({name, contents});
  };
#include "generator/emit/runtime_files.inc"
  return files;
}

}  // namespace kiln
