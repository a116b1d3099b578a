#ifndef KILN_IR_LOWER_STORAGE_H_
#define KILN_IR_LOWER_STORAGE_H_

// Where each tensor's elements lie, and how reads of them become loads.

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/expr.h"
#include "ir/loops.h"
#include "ir/schedule/plan.h"
#include "ir/stage.h"
#include "ir/visit.h"

namespace kiln {

// The part of a tensor that a buffer holds.
struct Window {
  std::vector<Expr> first;
  std::vector<int64_t> extent;
  int folded_axis = -1;  // positions along it wrap around
};

class Storage {
 public:
  Storage() = default;
  // An argument of the task: dense at the actual sizes.
  static Storage Dense(const Tensor& tensor);
  // In the layout that the schedule gives `stage`. With `stagger`, long rows
  // are aligned, and strides that would crowd a few cache sets are lengthened.
  static Storage Planned(const Tensor& tensor, const PlannedStage& stage,
                         Window window, Memory memory, bool stagger);

  const Tensor& tensor() const { return tensor_; }
  const Buffer& buffer() const { return buffer_; }
  const Window& window() const { return window_; }
  Access At(const std::vector<Expr>& indices) const;

 private:
  Tensor tensor_;
  Buffer buffer_;
  const PlannedStage* stage_ = nullptr;
  Window window_;
  std::vector<Expr> loop_extents_;
  std::vector<int> dimensions_;  // loops of `stage_`
  std::vector<int64_t> strides_;
};

using StorageMap = std::map<std::string, Storage>;

// `e`, an expression of a stage, with `values` for its variables and loads for
// its reads. Guards become masks, and half arithmetic becomes f32; the result
// keeps e's type.
Expr LowerValue(Expr e, const Substitution& values, const StorageMap& storage);

}  // namespace kiln

#endif  // KILN_IR_LOWER_STORAGE_H_
