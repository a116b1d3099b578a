// The workspace of calls that bring none.
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "runtime/kiln_abi.h"
#include "runtime/kiln_call.h"

namespace kiln::internal {
namespace {

// The header of an allocation; `bytes` of workspace follow it.
struct Block {
  Block* next;
  std::size_t bytes;
};

// A thread's unused blocks. They form a stack, so that each depth of nested
// calls gets its own block back. This has no destructor, because destructors of
// other thread-local and static objects may call kernels.
struct FreeBlocks {
  Block* top;
  bool thread_is_exiting;
};
thread_local FreeBlocks free_blocks;

struct FreeAtThreadExit {
  ~FreeAtThreadExit() {
    free_blocks.thread_is_exiting = true;
    while (Block* block = free_blocks.top) {
      free_blocks.top = block->next;
      std::free(block);
    }
  }
};

[[gnu::cold]] Block* Allocate(std::size_t bytes) {
  if (!free_blocks.thread_is_exiting) {
    thread_local const FreeAtThreadExit cleanup;
  }
  if (bytes > PTRDIFF_MAX - sizeof(Block)) return nullptr;
  auto* block = static_cast<Block*>(std::malloc(sizeof(Block) + bytes));
  if (block != nullptr) block->bytes = bytes;
  return block;
}

}  // namespace

int CallWithThreadWorkspace(CpuEntry entry, void* const* buffers,
                            std::size_t bytes, const kiln_context* context) {
  FreeBlocks& blocks = free_blocks;
  Block* block = blocks.top;
  if (block != nullptr) blocks.top = block->next;
  if (block == nullptr || block->bytes < bytes) {
    std::free(block);
    block = Allocate(bytes);
    if (block == nullptr) return KILN_OUT_OF_MEMORY;
  }
  const int code = entry(buffers, block + 1, context);
  if (blocks.thread_is_exiting) {
    std::free(block);
  } else {
    block->next = blocks.top;
    blocks.top = block;
  }
  return code;
}

}  // namespace kiln::internal
