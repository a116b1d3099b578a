#include "targets/cpu/constant_pool.h"

#include <elf.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "ir/array.h"
#include "ir/index.h"

namespace kiln::cpu {
namespace {

std::string_view BytesOf(const Array& array) {
  return {array.data<char>(), array.bytes().size()};
}

template <typename T>
T ReadAt(const std::string& object, size_t offset) {
  T value;
  std::memcpy(&value, object.data() + offset, sizeof value);
  return value;
}

}  // namespace

int64_t ConstantPool::Add(const Array& array) {
  const auto [place, is_new] = offsets_.try_emplace(BytesOf(array), bytes_);
  if (is_new) {
    arrays_.emplace_back(bytes_, array);
    bytes_ += RoundUp(std::ssize(array.bytes()), kAlignment);
  }
  return place->second;
}

void ConstantPool::AppendTo(std::string& object) const {
  const auto header = ReadAt<Elf64_Ehdr>(object, 0);
  const auto place = [&](size_t section) {
    return header.e_shoff + section * sizeof(Elf64_Shdr);
  };
  const size_t names =
      ReadAt<Elf64_Shdr>(object, place(header.e_shstrndx)).sh_offset;
  for (size_t i = 0; i < header.e_shnum && bytes_ > 0; ++i) {
    auto section = ReadAt<Elf64_Shdr>(object, place(i));
    if (object.c_str() + names + section.sh_name != kSection) continue;
    section.sh_offset = RoundUp(std::ssize(object), kAlignment);
    section.sh_size = bytes_;
    std::memcpy(object.data() + place(i), &section, sizeof section);
    object.reserve(section.sh_offset + bytes_);
    for (const auto& [offset, array] : arrays_) {
      object.resize(section.sh_offset + offset);
      object.append(BytesOf(array));
    }
    object.resize(section.sh_offset + bytes_);
  }
}

}  // namespace kiln::cpu
