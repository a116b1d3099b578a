// The format of a file of external weights: this header, little-endian, then
// the sections. The first serves every CPU variant, and each of the others one
// CUDA variant, in the order of the launcher's script. The last is empty, or is
// the checksum: XXH64, with seed 0, of every byte before it.
#ifndef KILN_RUNTIME_KILN_WEIGHTS_FILE_H_
#define KILN_RUNTIME_KILN_WEIGHTS_FILE_H_

#include <array>
#include <cstdint>

namespace kiln::internal {

struct WeightsHeader {
  // The last character is the version of the format.
  static constexpr std::array<char, 8> kMagic = {'k', 'i', 'l', 'n',
                                                 'w', 't', 's', '1'};
  static constexpr int kAlignment = 64;  // of each tensor in the file

  std::array<char, 8> magic = kMagic;
  std::uint64_t layout = 0;
  // Section i lies from offsets[i] up to offsets[i + 1]. The last offset is the
  // length of the file.
  std::array<std::uint64_t, 30> offsets = {};

  std::uint64_t checksum_offset() const { return offsets[offsets.size() - 2]; }
};

static_assert(sizeof(WeightsHeader) % WeightsHeader::kAlignment == 0);

}  // namespace kiln::internal

#endif  // KILN_RUNTIME_KILN_WEIGHTS_FILE_H_
