#ifndef KILN_GENERATOR_EMIT_IDENTIFIERS_H_
#define KILN_GENERATOR_EMIT_IDENTIFIERS_H_

// Turns users' names into C and C++ identifiers.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

// Whether generated code may declare `name`: it is spelt as an identifier, and
// is not a keyword, a standard macro or reserved to the compiler.
bool IsIdentifier(std::string_view name);

// `name` with each run of other characters than [A-Za-z0-9_] as one `_`.
std::string ToWord(std::string_view name);

// `name` itself if it is an identifier, else a similar one.
std::string ToIdentifier(std::string_view name);

// Gives each of `names` its own identifier, none of them in `reserved`. A name
// that is an identifier already keeps it, whatever else is in the list. Each
// result also owns its extensions by `suffixes`: they differ from the other
// results, their extensions and `reserved`.
std::vector<std::string> ToUniqueIdentifiers(
    std::span<const std::string> names, std::span<const std::string> reserved,
    std::span<const std::string_view> suffixes = {});

}  // namespace kiln

#endif  // KILN_GENERATOR_EMIT_IDENTIFIERS_H_
