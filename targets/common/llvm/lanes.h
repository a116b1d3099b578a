#ifndef KILN_TARGETS_COMMON_LLVM_LANES_H_
#define KILN_TARGETS_COMMON_LLVM_LANES_H_

// Moving lanes between LLVM values and memory. A value of one lane is a scalar.

#include <cstdint>
#include <span>

#include "llvm/IR/IRBuilder.h"

namespace kiln {

int LaneCount(const llvm::Value* value);
llvm::Type* WithLanes(llvm::Type* element, int lanes);

llvm::Value* Splat(llvm::IRBuilder<>& b, llvm::Value* scalar, int lanes);
// 0, 1, 2 and so on, in the integer `element` type.
llvm::Value* Iota(llvm::Type* element, int lanes);
llvm::Value* AnyLane(llvm::IRBuilder<>& b, llvm::Value* mask);
llvm::Value* AllLanes(llvm::IRBuilder<>& b, llvm::Value* mask);

// As kShuffle.
llvm::Value* ShuffleLanes(llvm::IRBuilder<>& b,
                          std::span<llvm::Value* const> sources,
                          std::span<const int64_t> picks);
// `count` lanes of the sources laid end to end, from `first` on and `step`
// apart; those past the end are zero.
llvm::Value* SliceLanes(llvm::IRBuilder<>& b,
                        std::span<llvm::Value* const> sources, int first,
                        int count, int step = 1);
inline llvm::Value* ResizeLanes(llvm::IRBuilder<>& b, llvm::Value* value,
                                int count) {
  return SliceLanes(b, {&value, 1}, 0, count);
}

// `count` elements in memory, the i64 `stride` elements apart.
struct Lanes {
  llvm::Value* address = nullptr;
  llvm::Type* element = nullptr;
  int count = 1;
  llvm::Value* stride = nullptr;
  llvm::Align alignment;     // of `address`
  bool may_overlap = false;  // the pieces that they move in

  bool contiguous() const;
};

// A load may read between its lanes, but never outside the first and the last.
// `mask` has a bool for each lane, and a load gives zero where it is false.
llvm::Value* LoadLanes(llvm::IRBuilder<>& b, const Lanes& lanes);
llvm::Value* LoadLanes(llvm::IRBuilder<>& b, const Lanes& lanes,
                       llvm::Value* mask);
void StoreLanes(llvm::IRBuilder<>& b, const Lanes& lanes, llvm::Value* value);
void StoreLanes(llvm::IRBuilder<>& b, const Lanes& lanes, llvm::Value* value,
                llvm::Value* mask);

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_LLVM_LANES_H_
