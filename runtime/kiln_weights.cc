#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>

#include "runtime/kiln_abi.h"
#include "runtime/kiln_weights_file.h"

namespace kiln::internal {
namespace {

int Map(int file, kiln_weights& weights) {
  struct stat status = {};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) {
    return KILN_WEIGHTS_UNREADABLE;
  }
  const auto bytes = static_cast<std::size_t>(status.st_size);
  if (bytes < sizeof(WeightsHeader)) return KILN_WEIGHTS_DAMAGED;
  void* const start = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0);
  if (start == MAP_FAILED) {
    return errno == ENOMEM ? KILN_OUT_OF_MEMORY : KILN_WEIGHTS_UNREADABLE;
  }
  weights = {static_cast<WeightsHeader*>(start) + 1, start, bytes};
  return KILN_OK;
}

int Check(const kiln_weights& weights, std::uint64_t layout) {
  const auto& header = *static_cast<const WeightsHeader*>(weights.file);
  if (header.magic != WeightsHeader::kMagic) return KILN_WEIGHTS_DAMAGED;
  if (header.layout != layout) return KILN_WEIGHTS_MISMATCH;
  const auto& offsets = header.offsets;
  return offsets.front() == sizeof header &&
                 offsets.back() == weights.file_bytes &&
                 std::is_sorted(offsets.begin(), offsets.end())
             ? KILN_OK
             : KILN_WEIGHTS_DAMAGED;
}

}  // namespace
}  // namespace kiln::internal

int kiln_weights_open(const char* path, uint64_t layout,
                      kiln_weights* weights) {
  *weights = {};
  // Without O_NONBLOCK, a pipe would wait for a writer before it is refused.
  const int file =
      path == nullptr ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return KILN_WEIGHTS_UNREADABLE;
  int status = kiln::internal::Map(file, *weights);
  close(file);
  if (status == KILN_OK) status = kiln::internal::Check(*weights, layout);
  if (status != KILN_OK) kiln_weights_close(weights);
  return status;
}

void kiln_weights_close(kiln_weights* weights) {
  if (weights->file != nullptr) munmap(weights->file, weights->file_bytes);
  *weights = {};
}
