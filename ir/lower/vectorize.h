#ifndef KILN_IR_LOWER_VECTORIZE_H_
#define KILN_IR_LOWER_VECTORIZE_H_

#include <map>
#include <set>
#include <string>

#include "ir/loops.h"

namespace kiln {

// Replaces each unrolled loop by a copy of its body for each turn.
Stmt Unroll(const Stmt& stmt);

struct VectorFacts {
  // As CodeNotes::accumulators.
  std::map<std::string, bool> accumulators;
  // Constants of i8 in which no aligned pair, times any two u8, overflows an
  // i16.
  std::set<std::string> safe_pairs;
  // The lengths of the buffers that no other thread writes. A short vector of
  // one is loaded whole where that stays inside it.
  std::map<std::string, int64_t> own_lengths = {};
  // Whether a load may also take the elements between those that lanes want.
  bool reads_between_lanes = false;
};

// For use in a vectorized loop: `value` folded by `op` over the turns so far.
Expr PrefixOverLanes(Op op, Expr value);

// Replaces each vectorized loop by statements on vectors, whose lanes are the
// loop's limit rounded up to a power of two.
Stmt Vectorize(const Stmt& stmt, const VectorFacts& facts);

}  // namespace kiln

#endif  // KILN_IR_LOWER_VECTORIZE_H_
