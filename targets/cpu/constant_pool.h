#ifndef KILN_TARGETS_CPU_CONSTANT_POOL_H_
#define KILN_TARGETS_CPU_CONSTANT_POOL_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "ir/array.h"

namespace kiln::cpu {

// The read-only bytes of an object. They never pass through LLVM, which would
// copy them several times: it emits a stand-in section that is replaced later.
class ConstantPool {
 public:
  static constexpr std::string_view kSection = ".rodata.kiln";
  static constexpr int kAlignment = 64;

  // Where in the section the bytes of `array` lie. Equal bytes lie together.
  int64_t Add(const Array& array);
  int64_t bytes() const { return bytes_; }

  // Makes the constants the contents of kSection in the ELF `object`, if it has
  // that section.
  void AppendTo(std::string& object) const;

 private:
  std::vector<std::pair<int64_t, Array>> arrays_;
  absl::flat_hash_map<std::string_view, int64_t> offsets_;
  int64_t bytes_ = 0;
};

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_CONSTANT_POOL_H_
