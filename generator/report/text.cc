#include "generator/report/text.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace kiln {
namespace {

constexpr size_t kLongestWholeName = 36;

// The words that two thirds of `names` start with but the last, and their `_`.
std::string CommonStart(std::vector<std::string> names) {
  // What most names start with, the middle one does.
  std::ranges::sort(names);
  std::string start = names[names.size() / 2];
  while (!start.empty()) {
    start.pop_back();
    start.resize(start.rfind('_') + 1);
    const size_t sharing = std::ranges::count_if(
        names,
        [&](const std::string& name) { return name.starts_with(start); });
    if (sharing > 1 && 3 * sharing >= 2 * names.size()) break;
  }
  // The last of them says what follows, as in "layer_3".
  if (!start.empty()) start.pop_back();
  return start.substr(0, start.rfind('_') + 1);
}

}  // namespace

std::string Escape(std::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string FormatBytes(double bytes) {
  if (bytes < 1024) return absl::StrFormat("%.0f B", bytes);
  return bytes < 1 << 20 ? absl::StrFormat("%.1f KiB", bytes / 1024)
                         : absl::StrFormat("%.1f MiB", bytes / (1 << 20));
}

std::string FormatAmount(double amount, std::string_view unit) {
  const char* prefix = "";
  for (const char* larger : {"k", "M", "G", "T"}) {
    if (amount < 1000) break;
    amount /= 1000;
    prefix = larger;
  }
  return absl::StrFormat("%.*f %s%s", amount < 10 ? 1 : 0, amount, prefix,
                         unit);
}

std::vector<std::string> Abbreviate(std::vector<std::string> names) {
  if (names.empty()) return names;
  // Once for the first words, and once backwards for the last.
  for (int turn = 0; turn < 2; ++turn) {
    const std::string start = CommonStart(names);
    for (std::string& name : names) {
      if (name.size() > kLongestWholeName && !start.empty() &&
          name.starts_with(start)) {
        name.replace(0, start.size(), "...");
      }
      std::ranges::reverse(name);
    }
  }
  return names;
}

}  // namespace kiln
