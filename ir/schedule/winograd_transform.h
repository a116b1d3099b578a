#ifndef KILN_IR_SCHEDULE_WINOGRAD_TRANSFORM_H_
#define KILN_IR_SCHEDULE_WINOGRAD_TRANSFORM_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "ir/expr.h"

namespace kiln {

// Toom-Cook in one dimension, for a filter of kTaps. The correlation of a row
// with the filter is Output of the elementwise product of their transforms.
class WinogradTransform {
 public:
  static constexpr int kTaps = 3;

  // `outputs` is 2 or 4.
  static std::unique_ptr<WinogradTransform> ForFloats(int64_t outputs);
  // Applied along two axes, it keeps images of 8-bit integers and filters of i8
  // within i16. Its sums are i32 and may wrap on the way: a result is exact if
  // it is less than kExactBelow in magnitude.
  static std::unique_ptr<WinogradTransform> ForIntegers(int64_t outputs);
  static constexpr int64_t kExactBelow = int64_t{1} << 29;

  virtual ~WinogradTransform() = default;

  // From outputs + kTaps - 1 values to as many.
  virtual std::vector<Expr> Input(const std::vector<Expr>& d) const = 0;
  // What `tap` of the filter weighs in each of those.
  virtual std::vector<double> Filter(int tap) const = 0;
  virtual std::vector<Expr> Output(const std::vector<Expr>& m) const = 0;
  // The result, from what Output gives along both axes.
  virtual Expr Unscale(Expr sum) const { return sum; }
};

}  // namespace kiln

#endif  // KILN_IR_SCHEDULE_WINOGRAD_TRANSFORM_H_
