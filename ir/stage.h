#ifndef KILN_IR_STAGE_H_
#define KILN_IR_STAGE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ir/dtype.h"
#include "ir/expr.h"

namespace kiln {

// A tensor, which its name identifies within a function. Extents mention only
// constants and run-time sizes.
struct Tensor {
  std::string name;
  DType type = DType::kF32;
  std::vector<Expr> shape;

  int rank() const { return static_cast<int>(shape.size()); }
  // Reads one element.
  Expr At(std::vector<Expr> indices) const;
  // Elements and bytes with every run-time size at its bound.
  int64_t MaxElements() const;
  int64_t MaxBytes() const { return MaxElements() * ByteSize(type); }
  friend bool operator==(const Tensor&, const Tensor&) = default;
};

// "f32[T, 16]".
std::string TypeString(const Tensor& tensor);

// The two operands of a combiner or a sort order: element `i` of the earlier
// tuple and of the later one.
Expr Left(int i, DType type);
Expr Right(int i, DType type);

// How tuples are folded. In a reduction it must be associative and commutative
// up to rounding, since schedules reorder it; so an arg-reduction breaks ties
// by comparing the positions in its tuple. A scan and a scatter keep index
// order.
struct Combiner {
  std::vector<Expr> identity;  // constants
  std::vector<Expr> combine;   // of Left and Right

  // kAdd, kMul, kMin, kMax, kAnd or kOr on one value.
  static Combiner Of(Op op, DType type);
  // One value per element of the two tuples.
  std::vector<Expr> operator()(const std::vector<Expr>& left,
                               const std::vector<Expr>& right) const;
  friend bool operator==(const Combiner&, const Combiner&) = default;
};

enum class StageKind : uint8_t {
  // results[axes] = values
  kMap,
  // results[axes] = the fold of values over `domain`; the identity if empty
  kReduce,
  // results[axes] = the fold of values from position 0 of axes[along] up to
  // and including this one
  kScan,
  // results[axes] = base; then for each point of `domain`, in row-major order,
  // results[positions] = combine(results[positions], values). `values` and
  // `positions` use the domain's variables and not `axes`.
  kScatter,
  // results = values, each line along axes[along] stably sorted so that Left
  // comes first wherever `before` holds
  kSort,
};

// An axis that a stage runs over but its results lack. It takes the values
// 0 <= var < extent. The extent is var's limit, or less: it may use the stage's
// axes and read data, as long as it never exceeds that limit.
struct DomainAxis {
  Expr var;
  Expr extent;
  friend bool operator==(const DomainAxis&, const DomainAxis&) = default;
};

// One computation: a tuple of tensors of one shape, defined by index
// expressions. Only a map, a sort or a scatter that overwrites may have results
// of a half type; the others work in f32 and are followed by a cast.
struct Stage {
  StageKind kind = StageKind::kMap;
  // Tensor names. The first also names the stage.
  std::vector<std::string> results = {};
  // Variables with distinct names, whose limits are the results' shape.
  std::vector<Expr> axes = {};
  std::vector<DomainAxis> domain = {};  // kReduce, kScatter
  std::vector<Expr> values = {};        // one for each result
  Combiner combiner = {};               // kReduce, kScan, kScatter
  int along = 0;                        // kScan, kSort
  std::vector<Expr> base = {};          // kScatter
  std::vector<Expr> positions = {};     // kScatter
  Expr before = {};                     // kSort
  // From `@schedule_rule`: a rule's name, "none", or empty.
  std::string rule = {};
  // Gradients treat the results as constants.
  bool stops_gradient = false;

  const std::string& name() const { return results.front(); }
  std::vector<Expr> shape() const;
  Tensor result(int i = 0) const;
  // The axes and then the domain's variables.
  std::vector<Expr> vars() const;
  // Every expression that may read a tensor.
  std::vector<Expr> expressions() const;
  // The distinct kRead nodes in those.
  std::vector<Expr> reads() const;
  // A copy with `change` applied to each of expressions().
  Stage Map(absl::FunctionRef<Expr(Expr)> change) const;
  friend bool operator==(const Stage&, const Stage&) = default;
};

// How many times a stage's innermost statement runs, at most.
double Points(const Stage& stage);

// The results of `stage`, a map, at `indices`.
std::vector<Expr> ValuesAt(const Stage& stage,
                           const std::vector<Expr>& indices);

// One line, such as "y: f32[i < 4] = reduce[k < 8](x[i, k]) by (...) from (0)".
std::string ToString(const Stage& stage);

}  // namespace kiln

#endif  // KILN_IR_STAGE_H_
