#include "generator/compile/testing/fenced_call.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <span>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "ir/index.h"
#include "runtime/kiln_abi.h"

namespace kiln {
namespace {

class Fenced {
 public:
  Fenced(size_t bytes, bool at_end)
      : page_(getpagesize()),
        open_(RoundUp(static_cast<int64_t>(bytes), page_)),
        start_(
            static_cast<std::byte*>(mmap(nullptr, open_ + 2 * page_, PROT_NONE,
                                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
        bytes_(start_ + page_ + (at_end ? open_ - bytes : 0), bytes) {
    CHECK_EQ(mprotect(start_ + page_, open_, PROT_READ | PROT_WRITE), 0);
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { munmap(start_, open_ + 2 * page_); }

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  int64_t page_;
  size_t open_;
  std::byte* start_;
  std::span<std::byte> bytes_;
};

}  // namespace

absl::StatusOr<std::vector<Array>> CallFenced(const Harness::Code& code,
                                              Arguments arguments,
                                              bool at_end) {
  std::deque<Fenced> memory;
  std::vector<void*> pointers;
  for (const Array& buffer : arguments.buffers) {
    const auto bytes =
        memory.emplace_back(buffer.bytes().size(), at_end).bytes();
    std::ranges::fill(bytes, std::byte{0xff});
    if (std::ssize(pointers) < arguments.inputs) {
      std::ranges::copy(buffer.bytes(), bytes.begin());
    }
    pointers.push_back(bytes.data());
  }
  for (int64_t& size : arguments.sizes) pointers.push_back(&size);
  const Fenced workspace(code.workspace_bytes, at_end);
  const int status = code.entry(pointers.data(), workspace.bytes().data(),
                                kiln_default_context());
  ABSL_RETURN_IF_ERROR(StatusOf({.code = status}));
  for (size_t i = 0; i < memory.size(); ++i) {
    std::ranges::copy(memory[i].bytes(), arguments.buffers[i].bytes().begin());
  }
  return arguments.Results();
}

}  // namespace kiln
