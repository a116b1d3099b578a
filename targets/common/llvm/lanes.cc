#include "targets/common/llvm/lanes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"

namespace kiln {
namespace {

using Builder = llvm::IRBuilder<>;
using llvm::Value;

// Past this stride, whole loads and shuffles cost more than a load a lane.
constexpr int64_t kMaxShuffledStride = 4;

// A vector, and for each lane of a result which of its lanes goes there, or -1.
struct Source {
  Value* vector;
  std::vector<int> picks;
};

Value* Widen(Builder& b, Value* vector, int lanes) {
  if (LaneCount(vector) == lanes) return vector;
  std::vector<int> picks(lanes, llvm::PoisonMaskElem);
  for (int i = 0; i < LaneCount(vector); ++i) picks[i] = i;
  return b.CreateShuffleVector(vector, picks);
}

// One source for all of `sources`, by a tree of two-operand shuffles.
Source Merge(Builder& b, std::span<const Source> sources) {
  if (sources.size() == 1) return sources[0];
  const size_t half = (sources.size() + 1) / 2;
  const Source left = Merge(b, sources.first(half));
  const Source right = Merge(b, sources.subspan(half));
  const int width = std::max(LaneCount(left.vector), LaneCount(right.vector));
  std::vector<int> picks = left.picks;
  std::vector<int> in_place(picks.size(), -1);
  for (size_t i = 0; i < picks.size(); ++i) {
    if (right.picks[i] >= 0) picks[i] = width + right.picks[i];
    if (picks[i] >= 0) in_place[i] = static_cast<int>(i);
  }
  Value* first = Widen(b, left.vector, width);
  Value* second = Widen(b, right.vector, width);
  return {b.CreateShuffleVector(first, second, picks), in_place};
}

// Narrow lanes that repeat every four bytes, as a dot product's operand does,
// are one 32-bit broadcast. Null if `picks` is not like that.
Value* RepeatWord(Builder& b, std::span<Value* const> sources,
                  std::span<const int64_t> picks) {
  llvm::Type* element = sources[0]->getType()->getScalarType();
  if (!element->isIntegerTy(8) && !element->isIntegerTy(16)) return nullptr;
  const size_t period = 32 / element->getIntegerBitWidth();
  if (picks.size() <= period || picks.size() % period != 0 ||
      !std::ranges::equal(picks.subspan(period),
                          picks.first(picks.size() - period))) {
    return nullptr;
  }
  Value* narrow = ShuffleLanes(b, sources, picks.first(period));
  Value* word = b.CreateBitCast(narrow, b.getInt32Ty());
  // If it could see that a word ends in zeros, LLVM would insert each of the
  // other bytes into every lane.
  if (!llvm::isa<llvm::LoadInst>(narrow)) {
    llvm::CallInst* hidden = b.CreateCall(
        llvm::InlineAsm::get(
            llvm::FunctionType::get(word->getType(), {word->getType()}, false),
            "", "=r,0", /*hasSideEffects=*/false),
        {word});
    hidden->setDoesNotAccessMemory();
    word = hidden;
  }
  return b.CreateBitCast(b.CreateVectorSplat(picks.size() / period, word),
                         WithLanes(element, static_cast<int>(picks.size())));
}

std::optional<int64_t> ConstantStride(const Lanes& lanes) {
  if (lanes.count == 1) return 1;
  const auto* stride = llvm::dyn_cast<llvm::ConstantInt>(lanes.stride);
  if (stride == nullptr) return std::nullopt;
  return stride->getSExtValue();
}

int64_t ElementBytes(const Lanes& lanes) {
  return lanes.element->getScalarSizeInBits() / 8;
}

// `count` contiguous elements from `offset` on.
Lanes Run(Builder& b, const Lanes& lanes, Value* offset, int count) {
  const auto* known = llvm::dyn_cast<llvm::ConstantInt>(offset);
  const int64_t step = known != nullptr ? std::abs(known->getSExtValue()) : 1;
  return {b.CreateGEP(lanes.element, lanes.address, offset),
          lanes.element,
          count,
          b.getInt64(1),
          llvm::commonAlignment(lanes.alignment, step * ElementBytes(lanes)),
          lanes.may_overlap};
}

Lanes OneLane(Builder& b, const Lanes& lanes, int lane) {
  return Run(b, lanes, b.CreateMul(lanes.stride, b.getInt64(lane)), 1);
}

Value* LaneAddresses(Builder& b, const Lanes& lanes) {
  return b.CreateGEP(lanes.element, lanes.address,
                     b.CreateMul(Splat(b, lanes.stride, lanes.count),
                                 Iota(b.getInt64Ty(), lanes.count)));
}

// LLVM moves an odd number of narrow lanes one by one. Two runs that overlap do
// it instead; this is the length of the second, or 0 if there is no need.
int OverlappingTail(const Lanes& lanes) {
  const auto group = static_cast<int>(16 / ElementBytes(lanes));
  const auto rest = static_cast<unsigned>(lanes.count % group);
  if (!lanes.may_overlap || group <= 4 || std::popcount(rest) <= 1) return 0;
  return lanes.count > group ? group : static_cast<int>(std::bit_floor(rest));
}

// Loads the whole extent in runs, the last of which overlaps its neighbour so
// as to end with the last lane.
Value* LoadAndShuffle(Builder& b, const Lanes& lanes, int64_t stride) {
  const int64_t extent = (lanes.count - 1) * std::abs(stride) + 1;
  const int64_t lowest = stride < 0 ? 1 - extent : 0;
  const auto width = static_cast<int>(std::min<int64_t>(
      extent, std::bit_ceil(static_cast<unsigned>(lanes.count))));
  std::vector<Value*> runs;
  for (int64_t start = 0; start < extent; start += width) {
    const int64_t offset = lowest + std::min(start, extent - width);
    runs.push_back(LoadLanes(b, Run(b, lanes, b.getInt64(offset), width)));
  }
  const int64_t last = (std::ssize(runs) - 1) * width;
  const int64_t overlap = last + width - extent;
  std::vector<int64_t> picks;
  for (int lane = 0; lane < lanes.count; ++lane) {
    const int64_t at = lane * stride - lowest;
    picks.push_back(at < last ? at : at + overlap);
  }
  return ShuffleLanes(b, runs, picks);
}

}  // namespace

int LaneCount(const Value* value) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector != nullptr ? static_cast<int>(vector->getNumElements()) : 1;
}

llvm::Type* WithLanes(llvm::Type* element, int lanes) {
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

Value* Splat(Builder& b, Value* scalar, int lanes) {
  return lanes == 1 ? scalar : b.CreateVectorSplat(lanes, scalar);
}

Value* Iota(llvm::Type* element, int lanes) {
  std::vector<llvm::Constant*> values;
  values.reserve(lanes);
  for (int i = 0; i < lanes; ++i) {
    values.push_back(llvm::ConstantInt::get(element, i));
  }
  return lanes == 1 ? values[0] : llvm::ConstantVector::get(values);
}

Value* AnyLane(Builder& b, Value* mask) {
  return LaneCount(mask) == 1 ? mask : b.CreateOrReduce(mask);
}

Value* AllLanes(Builder& b, Value* mask) {
  return LaneCount(mask) == 1 ? mask : b.CreateAndReduce(mask);
}

Value* ShuffleLanes(Builder& b, std::span<Value* const> sources,
                    std::span<const int64_t> picks) {
  if (Value* repeated = RepeatWord(b, sources, picks)) return repeated;
  const auto count = static_cast<int>(picks.size());
  llvm::Type* type = WithLanes(sources[0]->getType()->getScalarType(), count);
  Value* zeros = llvm::Constant::getNullValue(type);

  std::vector<Source> vectors;
  std::vector<Source> scalars;
  const auto add = [&](Value* value, int64_t first, int lanes) {
    Source source = {value, std::vector<int>(count, -1)};
    bool used = false;
    for (int i = 0; i < count; ++i) {
      if (picks[i] < first || picks[i] >= first + lanes) continue;
      source.picks[i] =
          value == zeros && first < 0 ? i : static_cast<int>(picks[i] - first);
      used = true;
    }
    if (used) (LaneCount(value) == 1 ? scalars : vectors).push_back(source);
  };
  int64_t first = 0;
  for (Value* source : sources) {
    add(source, first, LaneCount(source));
    first += LaneCount(source);
  }
  add(zeros, -1, 1);

  if (count == 1) {
    return vectors.empty()
               ? scalars[0].vector
               : b.CreateExtractElement(vectors[0].vector, vectors[0].picks[0]);
  }
  Value* result = llvm::PoisonValue::get(type);
  if (!vectors.empty()) {
    const Source merged = Merge(b, vectors);
    const bool in_place =
        vectors.size() > 1 || llvm::ShuffleVectorInst::isIdentityMask(
                                  merged.picks, LaneCount(merged.vector));
    result = in_place ? merged.vector
                      : b.CreateShuffleVector(merged.vector, merged.picks);
  }
  for (const Source& scalar : scalars) {
    for (int i = 0; i < count; ++i) {
      if (scalar.picks[i] < 0) continue;
      result = b.CreateInsertElement(result, scalar.vector, i);
    }
  }
  return result;
}

Value* SliceLanes(Builder& b, std::span<Value* const> sources, int first,
                  int count, int step) {
  int available = 0;
  for (const Value* source : sources) available += LaneCount(source);
  std::vector<int64_t> picks;
  for (int i = 0; i < count; ++i) {
    const int pick = first + i * step;
    picks.push_back(pick < available ? pick : -1);
  }
  return ShuffleLanes(b, sources, picks);
}

bool Lanes::contiguous() const { return ConstantStride(*this) == 1; }

Value* LoadLanes(Builder& b, const Lanes& lanes) {
  const std::optional<int64_t> stride = ConstantStride(lanes);
  if (const int tail = OverlappingTail(lanes); stride == 1 && tail > 0) {
    const int head = lanes.count / tail * tail;
    const std::array runs = {
        LoadLanes(b, Run(b, lanes, b.getInt64(0), head)),
        LoadLanes(b, Run(b, lanes, b.getInt64(lanes.count - tail), tail))};
    std::vector<int64_t> picks;
    picks.reserve(lanes.count);
    for (int i = 0; i < lanes.count; ++i) {
      picks.push_back(i < head ? i : i + head + tail - lanes.count);
    }
    return ShuffleLanes(b, runs, picks);
  }
  if (stride == 1) {
    return b.CreateAlignedLoad(WithLanes(lanes.element, lanes.count),
                               lanes.address, lanes.alignment);
  }
  if (stride == 0) {
    return Splat(b, LoadLanes(b, OneLane(b, lanes, 0)), lanes.count);
  }
  if (stride && std::abs(*stride) <=
                    std::min<int64_t>(kMaxShuffledStride, lanes.count / 2)) {
    return LoadAndShuffle(b, lanes, *stride);
  }
  Value* result = llvm::PoisonValue::get(WithLanes(lanes.element, lanes.count));
  for (int i = 0; i < lanes.count; ++i) {
    result =
        b.CreateInsertElement(result, LoadLanes(b, OneLane(b, lanes, i)), i);
  }
  return result;
}

Value* LoadLanes(Builder& b, const Lanes& lanes, Value* mask) {
  llvm::Type* type = WithLanes(lanes.element, lanes.count);
  Value* zeros = llvm::Constant::getNullValue(type);
  if (lanes.contiguous()) {
    return b.CreateMaskedLoad(type, lanes.address, lanes.alignment, mask,
                              zeros);
  }
  return b.CreateMaskedGather(type, LaneAddresses(b, lanes),
                              llvm::Align(ElementBytes(lanes)), mask, zeros);
}

void StoreLanes(Builder& b, const Lanes& lanes, Value* value) {
  const std::optional<int64_t> stride = ConstantStride(lanes);
  if (const int tail = OverlappingTail(lanes); stride == 1 && tail > 0) {
    for (const auto& [first, count] : {std::pair(0, lanes.count / tail * tail),
                                       std::pair(lanes.count - tail, tail)}) {
      StoreLanes(b, Run(b, lanes, b.getInt64(first), count),
                 SliceLanes(b, {&value, 1}, first, count));
    }
  } else if (stride == 1) {
    b.CreateAlignedStore(value, lanes.address, lanes.alignment);
  } else if (stride == -1) {
    const Lanes run = Run(b, lanes, b.getInt64(1 - lanes.count), lanes.count);
    StoreLanes(b, run, b.CreateVectorReverse(value));
  } else {
    for (int i = 0; i < lanes.count; ++i) {
      const Lanes lane = OneLane(b, lanes, i);
      StoreLanes(b, lane, b.CreateExtractElement(value, i));
    }
  }
}

void StoreLanes(Builder& b, const Lanes& lanes, Value* value, Value* mask) {
  if (lanes.contiguous()) {
    b.CreateMaskedStore(value, lanes.address, lanes.alignment, mask);
  } else {
    b.CreateMaskedScatter(value, LaneAddresses(b, lanes),
                          llvm::Align(ElementBytes(lanes)), mask);
  }
}

}  // namespace kiln
