#ifndef KILN_GENERATOR_TUNE_LINK_H_
#define KILN_GENERATOR_TUNE_LINK_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace kiln {

// Code and data that work once they are copied to `address`.
struct LinkedImage {
  int64_t address = 0;
  std::string bytes;
  int64_t entry = 0;
};

// Links an object, of either architecture, for another process. `reserve` gives
// the address there of so many bytes, on a page boundary, and `symbols` those
// of what the object calls.
absl::StatusOr<LinkedImage> LinkForProcess(
    std::string_view object, const std::string& entry_symbol,
    const std::map<std::string, int64_t>& symbols,
    absl::FunctionRef<absl::StatusOr<int64_t>(int64_t bytes)> reserve);

}  // namespace kiln

#endif  // KILN_GENERATOR_TUNE_LINK_H_
