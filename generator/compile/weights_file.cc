#include "generator/compile/weights_file.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/functional/overload.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "ir/array.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/program.h"
#include "llvm/Support/xxhash.h"
#include "runtime/kiln_weights_file.h"

namespace kiln {
namespace {

using internal::WeightsHeader;
using Space = Address::Space;

void ChangeAddresses(std::vector<Action>& actions,
                     absl::FunctionRef<void(Address&)> change) {
  for (Action& action : actions) {
    std::visit(
        absl::Overload{
            [&](Repeat& repeat) { ChangeAddresses(repeat.body, change); },
            [&](Copy& copy) {
              change(copy.from);
              change(copy.to);
            },
            [&](auto& call) { std::ranges::for_each(call.arguments, change); }},
        action.op);
  }
}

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
  CHECK_LT(section + 1, WeightsHeader().offsets.size());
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
  ChangeAddresses(program.actions, [&](Address& address) {
    if (address.space == Space::kArgument) {
      ++address.index;
    } else if (address.space == Space::kConstant) {
      const Address& place = places[address.index];
      address = {place.space, place.index, place.offset + address.offset};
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
  std::string file(end, '\0');
  std::memcpy(file.data(), &header, sizeof header);
  for (size_t i = 0; i < sections_.size(); ++i) {
    for (const Array& array : sections_[i].arrays) {
      std::memcpy(file.data() + header.offsets[i] +
                      sections_[i].offsets.at(array.Identity()),
                  array.bytes().data(), array.bytes().size());
    }
  }
  return file;
}

}  // namespace kiln
