#include "generator/files/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

absl::Status Failure(const std::string& path, std::string_view verb,
                     int error = errno) {
  return absl::ErrnoToStatus(
      error, absl::StrCat(path, ": error: cannot ", verb, " it"));
}

// Where `path` leads, so that writing through a link keeps the link. Nothing
// but a regular file may be there.
absl::StatusOr<fs::path> Resolve(const std::string& path) {
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (path.ends_with('/') || (fs::exists(old) && !fs::is_regular_file(old))) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": error: it is not a regular file"));
  }
  if (!fs::status_known(old)) return Failure(path, "write", error.value());
  fs::path resolved = fs::absolute(path, error);
  // weakly_canonical stops at a link to a file that is yet to be made.
  for (std::error_code absent; !error && fs::is_symlink(resolved, absent);) {
    resolved = resolved.parent_path() / fs::read_symlink(resolved, error);
  }
  if (!error) resolved = fs::weakly_canonical(resolved, error);
  if (error) return Failure(path, "write", error.value());
  return resolved;
}

// Also makes its folder.
absl::StatusOr<fs::path> Prepare(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(fs::path resolved, Resolve(path));
  std::error_code error;
  fs::create_directories(resolved.parent_path(), error);
  if (error) return Failure(path, "write", error.value());
  return resolved;
}

// Sets errno on failure.
bool WriteDurably(const fs::path& path, std::string_view contents) {
  std::FILE* file = std::fopen(path.c_str(), "wbe");
  if (file == nullptr) return false;
  const bool written = std::fwrite(contents.data(), 1, contents.size(), file) ==
                           contents.size() &&
                       std::fflush(file) == 0 && fdatasync(fileno(file)) == 0;
  return std::fclose(file) == 0 && written;
}

// Those that killed writers left: "<target>.<process id>.tmp".
void RemoveDrafts(const fs::path& target) {
  std::error_code ignored;
  for (const auto& entry :
       fs::directory_iterator(target.parent_path(), ignored)) {
    const fs::path& path = entry.path();
    const std::string id = path.stem().extension();
    if (path.extension() == ".tmp" && path.stem().stem() == target.filename() &&
        id.size() > 1 && id.find_first_not_of("0123456789", 1) == id.npos) {
      fs::remove(path, ignored);
    }
  }
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path,
                                     size_t most_bytes) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return Failure(path, "read");
  const absl::Cleanup closer = [&] { close(file); };
  struct stat info = {};
  if (fstat(file, &info) != 0) return Failure(path, "read");
  const auto too_large = [&] {
    return absl::InvalidArgumentError(absl::StrCat(
        path, ": error: the file is larger than ", most_bytes >> 20, " MiB"));
  };
  if (std::cmp_greater(info.st_size, most_bytes)) return too_large();
  std::string contents(info.st_size + 1, '\0');
  size_t size = 0;
  while (const ssize_t count =
             read(file, &contents[size], contents.size() - size)) {
    if (count < 0) return Failure(path, "read");
    size += count;
    // A pipe does not know its size.
    if (size > most_bytes) return too_large();
    if (size == contents.size()) contents.resize(2 * size);
  }
  contents.resize(size);
  return contents;
}

absl::Status ForEachLine(
    std::string_view text,
    absl::FunctionRef<absl::Status(int, std::string_view)> visit) {
  absl::ConsumePrefix(&text, "\xef\xbb\xbf");
  for (int number = 1;; ++number) {
    const size_t length =
        std::ranges::find_if(text,
                             [](char c) { return c == '\n' || c == '\r'; }) -
        text.begin();
    ABSL_RETURN_IF_ERROR(visit(number, text.substr(0, length)));
    if (length == text.size()) return absl::OkStatus();
    text.remove_prefix(length);
    text.remove_prefix(text.starts_with("\r\n") ? 2 : 1);
  }
}

absl::Status CheckWritable(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const fs::path target, Resolve(path));
  fs::path folder = target.parent_path();
  for (std::error_code error; !fs::exists(folder, error) && !error;) {
    folder = folder.parent_path();
  }
  if (access((folder / ".").c_str(), W_OK) != 0) return Failure(path, "write");
  return absl::OkStatus();
}

absl::Status WriteFiles(
    const std::vector<std::pair<std::string, std::string>>& files) {
  std::vector<std::pair<fs::path, fs::path>> moves;
  const absl::Cleanup remover = [&] {
    for (const auto& [draft, target] : moves) unlink(draft.c_str());
  };
  for (const auto& [path, contents] : files) {
    ABSL_ASSIGN_OR_RETURN(const fs::path target, Prepare(path));
    const fs::path draft = absl::StrCat(target.string(), ".", getpid(), ".tmp");
    moves.emplace_back(draft, target);
    if (!WriteDurably(draft, contents)) return Failure(path, "write");
    std::error_code ignored;
    const fs::file_status old = fs::status(target, ignored);
    if (fs::exists(old)) fs::permissions(draft, old.permissions(), ignored);
  }
  for (const auto& [draft, target] : moves) {
    if (std::rename(draft.c_str(), target.c_str()) != 0) {
      return Failure(target, "replace");
    }
  }
  return absl::OkStatus();
}

absl::Status UpdateFile(
    const std::string& path,
    absl::FunctionRef<absl::StatusOr<std::string>(const std::string&)> change) {
  // The lock is on the folder: the file is replaced, and a lock file would be
  // litter in a source tree.
  ABSL_ASSIGN_OR_RETURN(const fs::path target, Prepare(path));
  const int folder = open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return Failure(path, "lock");
  const absl::Cleanup closer = [&] { close(folder); };
  if (flock(folder, LOCK_EX) != 0) return Failure(path, "lock");

  RemoveDrafts(target);

  const absl::StatusOr<std::string> old = ReadFile(path);
  if (!old.ok() && !absl::IsNotFound(old.status())) return old.status();
  ABSL_ASSIGN_OR_RETURN(std::string contents, change(old.value_or("")));
  if (old.ok() && *old == contents) return absl::OkStatus();
  return WriteFiles({{path, std::move(contents)}});
}

}  // namespace kiln
