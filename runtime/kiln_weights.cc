#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "runtime/kiln_abi.h"
#include "runtime/kiln_weights_file.h"

namespace kiln::internal {
namespace {

constexpr std::size_t kLargestSmallFile = std::size_t{256} << 20;

constexpr std::uint64_t kPrime1 = 0x9E3779B185EBCA87;
constexpr std::uint64_t kPrime2 = 0xC2B2AE3D27D4EB4F;
constexpr std::uint64_t kPrime3 = 0x165667B19E3779F9;
constexpr std::uint64_t kPrime4 = 0x85EBCA77C2B2AE63;

std::uint64_t RotateLeft(std::uint64_t bits, int count) {
  return bits << count | bits >> (64 - count);
}

std::uint64_t Round(std::uint64_t state, std::uint64_t word) {
  return RotateLeft(state + word * kPrime2, 31) * kPrime1;
}

// XXH64 with seed 0, for a positive multiple of 32 bytes. The runtime links no
// library that has it.
std::uint64_t Checksum(const char* data, std::uint64_t bytes) {
  std::uint64_t a = kPrime1 + kPrime2;
  std::uint64_t b = kPrime2;
  std::uint64_t c = 0;
  std::uint64_t d = 0 - kPrime1;
  std::uint64_t words[4];
  for (std::uint64_t at = 0; at < bytes; at += sizeof words) {
    std::memcpy(words, data + at, sizeof words);
    a = Round(a, words[0]);
    b = Round(b, words[1]);
    c = Round(c, words[2]);
    d = Round(d, words[3]);
  }
  std::uint64_t hash = RotateLeft(a, 1) + RotateLeft(b, 7) + RotateLeft(c, 12) +
                       RotateLeft(d, 18);
  for (const std::uint64_t lane : {a, b, c, d}) {
    hash = (hash ^ Round(0, lane)) * kPrime1 + kPrime4;
  }
  hash += bytes;
  hash = (hash ^ hash >> 33) * kPrime2;
  hash = (hash ^ hash >> 29) * kPrime3;
  return hash ^ hash >> 32;
}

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

int CheckHeader(const kiln_weights& weights, std::uint64_t layout) {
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

// The header has passed its check.
int CheckValues(const kiln_weights& weights, kiln_verify verify) {
  const auto* file = static_cast<const char*>(weights.file);
  const std::uint64_t end =
      static_cast<const WeightsHeader*>(weights.file)->checksum_offset();
  if (end == weights.file_bytes) {
    return verify == KILN_VERIFY_ALWAYS ? KILN_WEIGHTS_NO_CHECKSUM : KILN_OK;
  }
  std::uint64_t stated = 0;
  if (end + sizeof stated != weights.file_bytes ||
      end % WeightsHeader::kAlignment != 0) {
    return KILN_WEIGHTS_DAMAGED;
  }
  if (verify == KILN_VERIFY_NEVER || (verify == KILN_VERIFY_IF_SMALL &&
                                      weights.file_bytes > kLargestSmallFile)) {
    return KILN_OK;
  }
  std::memcpy(&stated, file + end, sizeof stated);
  return Checksum(file, end) == stated ? KILN_OK : KILN_WEIGHTS_DAMAGED;
}

}  // namespace
}  // namespace kiln::internal

int kiln_weights_open(const char* path, uint64_t layout,
                      kiln_weights* weights) {
  return kiln_weights_open_with(path, layout, KILN_VERIFY_IF_SMALL, weights);
}

int kiln_weights_open_with(const char* path, uint64_t layout,
                           kiln_verify verify, kiln_weights* weights) {
  *weights = {};
  // Without O_NONBLOCK, a pipe would wait for a writer before it is refused.
  const int file =
      path == nullptr ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return KILN_WEIGHTS_UNREADABLE;
  int status = kiln::internal::Map(file, *weights);
  close(file);
  if (status == KILN_OK) status = kiln::internal::CheckHeader(*weights, layout);
  if (status == KILN_OK) status = kiln::internal::CheckValues(*weights, verify);
  if (status != KILN_OK) kiln_weights_close(weights);
  return status;
}

void kiln_weights_close(kiln_weights* weights) {
  if (weights->file != nullptr) munmap(weights->file, weights->file_bytes);
  *weights = {};
}
