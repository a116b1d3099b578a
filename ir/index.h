#ifndef KILN_IR_INDEX_H_
#define KILN_IR_INDEX_H_

// Algebra on scalar indices. Their normal form is a constant plus a sorted sum
// of multiples of atoms: variables, sizes, products, quotients, remainders,
// minima, maxima and values from data.

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/expr.h"

namespace kiln {

struct Term {
  Expr atom;
  int64_t coefficient = 1;
};

struct Linear {
  std::vector<Term> terms;
  int64_t constant = 0;
};

Linear ToLinear(Expr index);
Expr FromLinear(Linear linear);

// Apply, for scalar indices.
Expr ApplyToIndices(Op op, Expr a, Expr b);

// The `s` that does not use `var` with index == index(var = 0) + s * var, or
// nullopt if `index` is not of that form.
std::optional<Expr> StrideOf(Expr index, Expr var);

// Whether a <= b was proved, for every value of the variables and sizes.
bool ProveLe(Expr a, Expr b);

// Expressions for the ends of a closed range.
struct Span {
  Expr min;
  Expr max;
};
struct VarSpan {
  Expr var;
  Span span;
};

// A span that holds `index` while each of `vars` moves in its span and other
// variables stand still. It uses none of `vars` and reads no memory. It may be
// too wide, never too narrow.
Span SpanOf(Expr index, const std::vector<VarSpan>& vars);

// The product of `extents`; 1 for none.
Expr Product(const std::vector<Expr>& extents);
// The row-major offset of `indices` in `shape`, and its inverse.
Expr Flatten(const std::vector<Expr>& indices, const std::vector<Expr>& shape);
std::vector<Expr> Unflatten(Expr offset, const std::vector<Expr>& shape);

// The greatest value of an extent, which memory is planned for.
inline int64_t Bound(Expr extent) { return extent.bounds().max; }

constexpr int64_t FloorDiv(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}
constexpr int64_t CeilDiv(int64_t a, int64_t b) { return -FloorDiv(-a, b); }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

}  // namespace kiln

#endif  // KILN_IR_INDEX_H_
