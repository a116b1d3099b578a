#include "ir/lower/storage.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "ir/cache_line.h"
#include "ir/index.h"
#include "ir/lower/nest.h"

namespace kiln {
namespace {

// Rows this far apart fall into a quarter of an L1 cache's sets, or fewer.
constexpr int64_t kCrowdedStrideBytes = 1024;

class ValueLowering {
 public:
  ValueLowering(const Substitution& values, const StorageMap& storage)
      : values_(values), storage_(storage) {}

  // `guard` holds wherever the value is used. A half comes back as f32.
  Expr Lower(Expr e, Expr guard) {
    if (!NeedsGuard(e)) guard = Bool(true);
    const auto it = done_.find({e, guard});
    if (it != done_.end()) return it->second;
    Expr result = Convert(e, guard);
    if (IsHalf(result.type())) result = Cast(DType::kF32, result);
    return done_[{e, guard}] = result;
  }

 private:
  bool Strays(Expr read) const {
    const auto wraps_around_nothing = [](Expr index) {
      return index.Is(Op::kMod) && index.arg(1).bounds().min == 0;
    };
    return !IsInRange(read, storage_.at(read.name()).tensor().shape) ||
           std::ranges::any_of(read.args(), wraps_around_nothing);
  }

  bool NeedsGuard(Expr e) {
    if (!e.node().reads_memory) return false;
    if (const auto it = needs_.find(e); it != needs_.end()) return it->second;
    const bool needs = e.Is(Op::kCheckedIndex) ||
                       (e.Is(Op::kRead) && Strays(e)) ||
                       std::ranges::any_of(
                           e.args(), [&](Expr arg) { return NeedsGuard(arg); });
    return needs_[e] = needs;
  }

  Expr Convert(Expr e, Expr guard) {
    if (e.Is(Op::kVar)) return Substitute(e, values_);
    if (e.Is(Op::kSelect)) {
      const Expr condition = Lower(e.arg(0), guard);
      return Select(condition, Lower(e.arg(1), And(guard, condition)),
                    Lower(e.arg(2), And(guard, Not(condition))));
    }
    std::vector<Expr> args = e.args();
    for (Expr& arg : args) arg = Lower(arg, guard);
    switch (e.op()) {
      case Op::kRead: {
        Access access = storage_.at(e.name()).At(args);
        if (Strays(e)) access.mask = And(guard, access.mask);
        for (const Expr checked : Collect(e, Op::kCheckedIndex)) {
          if (guard == Bool(true) || checked.arg(1).bounds().min > 0) continue;
          access.mask = And(access.mask, Lt(0, Lower(checked.arg(1), guard)));
        }
        return Load(access);
      }
      case Op::kCheckedIndex:
        // An index that is not used becomes 0, which an empty axis would refuse
        // too. So that axis counts as one long, and an index in use as 1.
        if (guard != Bool(true) && args[1].bounds().min == 0) {
          args = {Select(Lt(0, args[1]), args[0], Like(args[0], 1)),
                  Max(args[1], 1)};
        }
        return CheckedIndex(Select(guard, args[0], Like(args[0], 0)), args[1]);
      case Op::kBitcast:
        return Bitcast(e.type(), Cast(e.arg(0).type(), args[0]));
      default:
        return WithArgs(e, std::move(args));
    }
  }

  const Substitution& values_;
  const StorageMap& storage_;
  absl::flat_hash_map<std::pair<Expr, Expr>, Expr> done_;
  absl::flat_hash_map<Expr, bool> needs_;
};

}  // namespace

Storage Storage::Dense(const Tensor& tensor) {
  Storage storage;
  storage.tensor_ = tensor;
  storage.buffer_ = {tensor.name, tensor.type, tensor.MaxElements()};
  return storage;
}

Storage Storage::Planned(const Tensor& tensor, const PlannedStage& stage,
                         Window window, Memory memory, bool stagger) {
  Storage storage;
  storage.tensor_ = tensor;
  storage.stage_ = &stage;
  std::vector<Expr> extents;
  extents.reserve(window.extent.size());
  for (const int64_t extent : window.extent) extents.push_back(Index(extent));
  storage.window_ = std::move(window);
  storage.loop_extents_ = LoopExtents(
      stage, extents, memory == Memory::kShared ? 1 : kLayoutMultiple);
  storage.dimensions_ = stage.layout;
  if (stage.layout.empty()) {
    storage.dimensions_.resize(extents.size());
    std::iota(storage.dimensions_.begin(), storage.dimensions_.end(), 0);
  }
  const int bytes = ByteSize(tensor.type);
  int64_t stride = 1;
  storage.strides_.resize(storage.dimensions_.size());
  for (size_t i = storage.dimensions_.size(); i-- > 0;) {
    const int64_t extent = Bound(storage.loop_extents_[storage.dimensions_[i]]);
    if (stagger && stride * bytes > kLongestDenseRow) {
      const bool short_row = stride * bytes < 8 * kCacheLineBytes;
      stride = RoundUp(stride, kCacheLineBytes / (short_row ? 2 : 1) / bytes);
    }
    if (stagger && extent > 2 && stride * bytes % kCrowdedStrideBytes == 0) {
      stride += kCacheLineBytes / bytes;
    }
    storage.strides_[i] = stride;
    stride *= extent;
  }
  // A whole vector can then be read from any element.
  if (memory == Memory::kScratch) stride += kCacheLineBytes / bytes;
  storage.buffer_ = {tensor.name, tensor.type, stride, memory};
  return storage;
}

Access Storage::At(const std::vector<Expr>& indices) const {
  Access access = {.buffer = buffer_.name, .type = buffer_.type, .index = {}};
  // A bad index falls back on position 0, which an empty axis does not have.
  for (const Expr index : indices) {
    if (!index.node().reads_memory) continue;
    for (const Expr checked : Collect(index, Op::kCheckedIndex)) {
      access.mask = And(access.mask, Lt(checked, checked.arg(1)));
    }
  }
  if (stage_ == nullptr) {
    access.index = Flatten(indices, tensor_.shape);
    return access;
  }
  std::vector<Expr> position = indices;
  for (int i = 0; i < std::ssize(position); ++i) {
    position[i] = i == window_.folded_axis ? Mod(position[i], window_.extent[i])
                                           : position[i] - window_.first[i];
  }
  if (!stage_->layout.empty()) {
    position = LoopValuesAt(*stage_, loop_extents_, std::move(position));
  }
  access.index = Index(0);
  for (size_t i = 0; i < dimensions_.size(); ++i) {
    access.index = access.index + position[dimensions_[i]] * strides_[i];
  }
  return access;
}

Expr LowerValue(Expr e, const Substitution& values, const StorageMap& storage) {
  return Cast(e.type(), ValueLowering(values, storage).Lower(e, Bool(true)));
}

}  // namespace kiln
