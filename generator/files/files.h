#ifndef KILN_GENERATOR_FILES_FILES_H_
#define KILN_GENERATOR_FILES_FILES_H_

// Errors here read "<path>: error: ...".

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace kiln {

// For specs and schedules.
inline constexpr size_t kMaxSourceBytes = size_t{16} << 20;

// A file that does not exist gives kNotFound. One of more than `most_bytes` is
// refused without being read.
absl::StatusOr<std::string> ReadFile(const std::string& path,
                                     size_t most_bytes = size_t{64} << 30);

// Visits the lines of a text file, counting from 1, until one fails. A line
// ends in LF, CRLF or CR, and a byte order mark is no part of the first.
absl::Status ForEachLine(
    std::string_view text,
    absl::FunctionRef<absl::Status(int number, std::string_view line)> visit);

// Fails if WriteFiles is bound to, because of what is at `path` or above it.
// It changes nothing.
absl::Status CheckWritable(const std::string& path);

// Writes pairs of a path and its contents, making folders as needed. No file is
// replaced until all are on disk, and none is ever seen half-written.
absl::Status WriteFiles(
    const std::vector<std::pair<std::string, std::string>>& files);

// Replaces the file's contents, empty if it does not exist, by what `change`
// makes of them. Processes that do so at once take turns, and a crash or a full
// disk leaves the old contents.
absl::Status UpdateFile(
    const std::string& path,
    absl::FunctionRef<absl::StatusOr<std::string>(const std::string&)> change);

}  // namespace kiln

#endif  // KILN_GENERATOR_FILES_FILES_H_
