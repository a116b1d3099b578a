#include "generator/emit/identifiers.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "re2/re2.h"

namespace kiln {
namespace {

constexpr LazyRE2 kKeywordOrMacro = {
    // Keywords of C23 and C++26, and GNU's.
    "alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|"
    "char|char(8|16|32)_t|class|co_await|co_return|co_yield|compl|concept|"
    "const|const_cast|consteval|constexpr|constinit|continue|contract_assert|"
    "decltype|default|delete|do|double|dynamic_cast|else|enum|explicit|export|"
    "extern|false|float|for|friend|goto|if|inline|int|long|mutable|namespace|"
    "new|noexcept|not|not_eq|nullptr|operator|or|or_eq|private|protected|"
    "public|register|reinterpret_cast|requires|restrict|return|short|signed|"
    "sizeof|static|static_assert|static_cast|struct|switch|template|this|"
    "thread_local|throw|true|try|typedef|typeid|typename|typeof|typeof_unqual|"
    "union|unsigned|using|virtual|void|volatile|wchar_t|while|xor|xor_eq|"
    // Macros of compilers, the standard headers and the runtime.
    "linux|unix|alloca|assert|errno|offsetof|setjmp|stderr|stdin|stdout|"
    "va_(arg|copy|end|start)|EOF|INFINITY|NAN|NULL|M_E|M_PI|"
    "(U?INT|SIZE|PTRDIFF|CHAR|U?L?LONG|FLT|DBL|RAND)\\w*_(MIN|MAX|WIDTH|C)|"
    "KILN_\\w*[A-Z]"};

bool IsReservedToCompiler(std::string_view word) {
  return word.size() > 1 && word[0] == '_' &&
         (word[1] == '_' || absl::ascii_isupper(word[1]));
}

}  // namespace

bool IsIdentifier(std::string_view name) { return ToIdentifier(name) == name; }

std::string ToWord(std::string_view name) {
  static constexpr LazyRE2 kOthers = {"\\W+", RE2::Latin1};
  std::string word(name);
  RE2::GlobalReplace(&word, *kOthers, "_");
  return word;
}

std::string ToIdentifier(std::string_view name) {
  std::string word = ToWord(name);
  if (IsReservedToCompiler(word)) word.erase(0, word.find_first_not_of('_'));
  if (word.empty() || word == "_") return "unnamed";
  if (absl::ascii_isdigit(word[0])) return "_" + word;
  if (RE2::FullMatch(word, *kKeywordOrMacro)) return word + "_";
  return word;
}

std::vector<std::string> ToUniqueIdentifiers(
    std::span<const std::string> names, std::span<const std::string> reserved,
    std::span<const std::string_view> suffixes) {
  absl::flat_hash_set<std::string> taken(reserved.begin(), reserved.end());
  const auto claim = [&](const std::string& identifier) {
    std::vector<std::string> owned = {identifier};
    for (const std::string_view suffix : suffixes) {
      owned.push_back(absl::StrCat(identifier, suffix));
    }
    if (std::ranges::any_of(owned,
                            [&](auto& s) { return taken.contains(s); })) {
      return false;
    }
    taken.insert(owned.begin(), owned.end());
    return true;
  };

  std::vector<std::string> identifiers(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (IsIdentifier(names[i]) && claim(names[i])) identifiers[i] = names[i];
  }
  absl::flat_hash_map<std::string, int> clashes;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!identifiers[i].empty()) continue;
    const std::string base = ToIdentifier(names[i]);
    identifiers[i] = base;
    while (!claim(identifiers[i])) {
      identifiers[i] = absl::StrCat(base, base.ends_with('_') ? "" : "_",
                                    ++clashes[base] + 1);
    }
  }
  return identifiers;
}

}  // namespace kiln
