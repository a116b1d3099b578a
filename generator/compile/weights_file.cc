#include "generator/compile/weights_file.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "ir/actions.h"
#include "ir/array.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/program.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/xxhash.h"
#include "runtime/kiln_weights_file.h"

namespace kiln {
namespace {

using internal::WeightsHeader;
using Space = Address::Space;

}  // namespace

int64_t WeightsFile::Section::Add(const Array& array) {
  const auto [place, is_new] = offsets.try_emplace(array.Identity(), bytes);
  if (is_new) {
    arrays.push_back(array);
    bytes += RoundUp(std::ssize(array.bytes()), WeightsHeader::kAlignment);
  }
  return place->second;
}

void WeightsFile::Take(Program& program, size_t section) {
  // The last section is the checksum's.
  CHECK_LT(section + 2, WeightsHeader().offsets.size());
  sections_.resize(std::max(sections_.size(), section + 1));
  std::vector<Address> places;
  for (Array& array : std::exchange(program.constants, {})) {
    if (array.replaceable()) {
      places.push_back(
          {Space::kArgument, 0, Index(sections_[section].Add(array))});
    } else {
      places.push_back(
          {Space::kConstant, static_cast<int>(program.constants.size())});
      program.constants.push_back(std::move(array));
    }
  }
  ++program.buffers;
  VisitActions(program.actions, [&](Action& action) {
    for (Address* address : AddressesOf(action)) {
      if (address->space == Space::kArgument) {
        ++address->index;
      } else if (address->space == Space::kConstant) {
        const Address& place = places[address->index];
        *address = {place.space, place.index, place.offset + address->offset};
      }
    }
  });
}

uint64_t WeightsFile::Layout() const {
  std::string text;
  for (const Section& section : sections_) {
    for (const Array& array : section.arrays) {
      absl::StrAppend(&text, array.Identity(), " ");
    }
    text += "\n";
  }
  return llvm::xxh3_64bits(text);
}

std::string WeightsFile::Contents() const {
  WeightsHeader header = {.layout = Layout()};
  uint64_t end = sizeof header;
  for (size_t i = 0; i < header.offsets.size(); ++i) {
    header.offsets[i] = end;
    if (i < sections_.size()) end += sections_[i].bytes;
  }
  header.offsets.back() += sizeof(uint64_t);
  std::string file(header.offsets.back(), '\0');
  std::memcpy(file.data(), &header, sizeof header);
  for (size_t i = 0; i < sections_.size(); ++i) {
    for (const Array& array : sections_[i].arrays) {
      std::memcpy(file.data() + header.offsets[i] +
                      sections_[i].offsets.at(array.Identity()),
                  array.bytes().data(), array.bytes().size());
    }
  }
  const uint64_t checksum = llvm::xxHash64(llvm::StringRef(file.data(), end));
  std::memcpy(file.data() + end, &checksum, sizeof checksum);
  return file;
}

}  // namespace kiln
