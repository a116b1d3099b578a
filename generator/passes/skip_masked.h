#ifndef KILN_GENERATOR_PASSES_SKIP_MASKED_H_
#define KILN_GENERATOR_PASSES_SKIP_MASKED_H_

#include <string>

#include "absl/container/flat_hash_map.h"
#include "generator/passes/walk.h"
#include "ir/array.h"
#include "ir/expr.h"
#include "ir/graph.h"

namespace kiln {

// Sees through masks that compare a position with a length from data.
class LengthMasks {
 public:
  explicit LengthMasks(Function& function);

  // A test of indices that holds wherever `condition`, or its opposite if
  // `negated`, does; else empty.
  Expr OnIndices(Expr condition, bool negated = false) const;

 private:
  // `e`, or the index that it equals if it reads what `arange` has made.
  Expr Position(Expr e) const;

  absl::flat_hash_map<std::string, Array> constants_;
  Maps maps_;
};

// Ends a reduction early where a mask such as `j <= i` makes all its later
// terms the identity: minus infinity in a maximum, or its exponential in a sum
// or a product with other values. Tiles that only those terms needed are then
// never computed, which halves causal attention. So does `j < length[b]`, with
// a length from data.
Function SkipMaskedTerms(Function function);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_SKIP_MASKED_H_
