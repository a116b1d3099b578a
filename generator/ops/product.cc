#include "generator/ops/product.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/families.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "generator/ops/view.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

absl::Status CheckFactors(const Builder& b, const Tensor& x, const Tensor& y) {
  ABSL_RETURN_IF_ERROR(CheckNumber(b, x));
  return CheckSameType(b, x, y);
}

absl::StatusOr<Tensor> Matmul(Builder& b, const Tensor& x, const Tensor& y) {
  ABSL_RETURN_IF_ERROR(CheckFactors(b, x, y));
  ABSL_ASSIGN_OR_RETURN(const Tensor product, WideMatmul(b, x, y));
  return CastTo(b, product, x.type);
}

absl::StatusOr<Tensor> Gemm(Builder& b, const Tensor& x, const Tensor& y,
                            const std::optional<Tensor>& c, double alpha,
                            double beta, bool transpose_x, bool transpose_y) {
  ABSL_RETURN_IF_ERROR(CheckFactors(b, x, y));
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 2, 2));
  ABSL_RETURN_IF_ERROR(CheckRank(b, y, 2, 2));
  ABSL_ASSIGN_OR_RETURN(const Tensor product,
                        WideMatmul(b, transpose_x ? Permuted(b, x, {1, 0}) : x,
                                   transpose_y ? Permuted(b, y, {1, 0}) : y));
  const bool adds = c && beta != 0;
  if (!adds && alpha == 1) return CastTo(b, product, x.type);
  if (adds) {
    ABSL_RETURN_IF_ERROR(CheckSameType(b, x, *c));
    ABSL_RETURN_IF_ERROR(CheckBroadcastsTo(b, *c, product.shape));
  }
  const bool scales = alpha != 1 || beta != 1;
  const DType type = IsFloat(x.type) || !scales ? product.type : DType::kF64;
  const auto scaled = [type](double factor, Expr e) {
    return factor == 1 ? Cast(type, e) : factor * Cast(type, e);
  };
  return b.Map("gemm", product.shape, [&](const Indices& i) {
    const Expr sum = scaled(alpha, product.At(i));
    return Cast(x.type, adds ? sum + scaled(beta, BroadcastRead(*c, i)) : sum);
  });
}

absl::StatusOr<Tensor> Outer(Builder& b, const Tensor& x, const Tensor& y) {
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 1, 1));
  ABSL_RETURN_IF_ERROR(CheckRank(b, y, 1, 1));
  return Matmul(b, Unsqueezed(b, x, {1}), Unsqueezed(b, y, {0}));
}

// An operand of einsum, with a label for each axis. The axes of an ellipsis
// have the labels 1, 2... counting from its end.
struct Labelled {
  Tensor tensor;
  std::string labels;
};
using Extents = std::map<char, Expr>;

absl::StatusOr<std::string> ParseLabels(std::string_view term, int rank) {
  const std::pair<std::string, std::string> sides =
      absl::StrSplit(term, absl::MaxSplits("...", 1));
  const std::string letters = sides.first + sides.second;
  if (!absl::c_all_of(letters, absl::ascii_isalpha)) {
    return Invalid("needs letters and at most one `...` in \"", term, "\"");
  }
  std::string labels = sides.first;
  if (absl::StrContains(term, "...")) {
    for (int d = rank - static_cast<int>(letters.size()); d > 0; --d) {
      labels += static_cast<char>(d);
    }
  }
  return labels + sides.second;
}

absl::StatusOr<Extents> ExtentsOf(const Builder& b,
                                  const std::vector<Labelled>& operands) {
  Extents extents;
  for (const auto& [tensor, labels] : operands) {
    for (int d = 0; d < tensor.rank(); ++d) {
      if (tensor.shape[labels.find(labels[d])] != tensor.shape[d]) {
        return Invalid("needs equal sizes for a repeated label, but ",
                       b.Describe(tensor));
      }
      Expr& extent = extents.emplace(labels[d], Index(1)).first->second;
      const std::optional<Shape> both =
          BroadcastShapes({extent}, {tensor.shape[d]});
      if (!both) {
        return Invalid("needs the size ", ToString(extent), " on axis ", d,
                       ", but ", b.Describe(tensor));
      }
      extent = both->front();
    }
  }
  return extents;
}

// Without `->`, the result has the ellipsis and then the labels that occur
// once, in alphabetical order.
absl::StatusOr<std::string> ResultLabels(std::optional<std::string_view> term,
                                         const std::string& all,
                                         const Extents& extents) {
  std::string ellipsis;
  std::string singles;
  for (const auto& [label, extent] : extents) {
    if (!absl::ascii_isalpha(label)) {
      ellipsis.insert(0, 1, label);
    } else if (absl::c_count(all, label) == 1) {
      singles += label;
    }
  }
  if (!term) return ellipsis + singles;
  const auto rank =
      absl::c_count_if(*term, absl::ascii_isalpha) + std::ssize(ellipsis);
  ABSL_ASSIGN_OR_RETURN(std::string labels,
                        ParseLabels(*term, static_cast<int>(rank)));
  for (const char label : labels) {
    if (!extents.contains(label) || absl::c_count(labels, label) > 1) {
      return Invalid("needs the labels of \"", *term,
                     "\" to be distinct and to occur in an operand");
    }
  }
  return labels;
}

// Each label of `labels` once, if it is among `others` or, for `among` false,
// if it is not.
std::string Filter(std::string_view labels, std::string_view others,
                   bool among) {
  std::string kept;
  for (const char label : labels) {
    if (absl::StrContains(others, label) == among &&
        !absl::StrContains(kept, label)) {
      kept += label;
    }
  }
  return kept;
}

Shape ShapeOf(std::string_view labels, const Extents& extents) {
  Shape shape;
  for (const char label : labels) shape.push_back(extents.at(label));
  return shape;
}

// The product of one or two operands, summed over the labels not in `result`.
absl::StatusOr<Labelled> Contract(Builder& b,
                                  const std::vector<Labelled>& terms,
                                  const std::string& result,
                                  const Extents& extents) {
  const std::string summed =
      Filter(terms.front().labels + terms.back().labels, result, false);
  const Shape shape = ShapeOf(result, extents);
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  const auto position = [&](const Labelled& term, const Indices& point) {
    Indices at;
    for (const char label : term.labels) {
      at.push_back(point[(result + summed).find(label)]);
    }
    return BroadcastIndices(term.tensor.shape, at);
  };
  const Labelled& x = terms.front();
  const Labelled& y = terms.back();
  if (terms.size() == 1 && summed.empty()) {
    return Labelled{b.View("einsum", x.tensor, shape,
                           [&](const Indices& i) { return position(x, i); }),
                    result};
  }
  const Tensor sum = b.Reduce(
      "einsum", shape, ShapeOf(summed, extents), Op::kAdd,
      [&](const Indices& i, const Indices& k) {
        const Expr first = x.tensor.At(position(x, Join({i, k})));
        if (terms.size() == 1) return first;
        return WideProduct(first, y.tensor.At(position(y, Join({i, k}))));
      });
  return Labelled{sum, result};
}

// The two operands, in order, whose product has the fewest terms.
std::pair<size_t, size_t> CheapestPair(const std::vector<Labelled>& operands,
                                       const Extents& extents) {
  std::pair<double, std::pair<size_t, size_t>> best = {INFINITY, {0, 1}};
  for (size_t y = 1; y < operands.size(); ++y) {
    for (size_t x = 0; x < y; ++x) {
      double terms = 1;
      for (const char label :
           Filter(operands[x].labels + operands[y].labels, "", false)) {
        terms *= static_cast<double>(Bound(extents.at(label)));
      }
      best = std::min(best, {terms, {x, y}});
    }
  }
  return best.second;
}

absl::StatusOr<Tensor> Einsum(Builder& b, const std::string& spaced,
                              const Tensors& tensors) {
  const std::string equation = absl::StrReplaceAll(spaced, {{" ", ""}});
  const std::vector<std::string_view> sides =
      absl::StrSplit(equation, absl::MaxSplits("->", 1));
  const std::vector<std::string_view> terms = absl::StrSplit(sides[0], ',');
  if (terms.size() != tensors.size()) {
    return Invalid("is given ", tensors.size(), " tensors for the ",
                   terms.size(), " of \"", spaced, "\"");
  }
  std::vector<Labelled> operands;
  std::string all;
  for (const Tensor& tensor : tensors) {
    ABSL_RETURN_IF_ERROR(CheckFactors(b, tensors[0], tensor));
    const std::string_view term = terms[operands.size()];
    ABSL_ASSIGN_OR_RETURN(const std::string labels,
                          ParseLabels(term, tensor.rank()));
    if (labels.size() != tensor.shape.size()) {
      return Invalid("has the labels \"", term, "\", but ", b.Describe(tensor));
    }
    operands.push_back({tensor, labels});
    all += labels;
  }
  ABSL_ASSIGN_OR_RETURN(const Extents extents, ExtentsOf(b, operands));
  ABSL_ASSIGN_OR_RETURN(
      const std::string result,
      ResultLabels(sides.size() == 2 ? std::optional(sides[1]) : std::nullopt,
                   all, extents));
  while (operands.size() > 2) {
    const auto [x, y] = CheapestPair(operands, extents);
    const std::vector<Labelled> pair = {operands[x], operands[y]};
    operands.erase(operands.begin() + static_cast<ptrdiff_t>(y));
    operands[x].labels.clear();
    std::string needed = result;
    for (const Labelled& other : operands) needed += other.labels;
    ABSL_ASSIGN_OR_RETURN(
        operands[x],
        Contract(b, pair, Filter(pair[0].labels + pair[1].labels, needed, true),
                 extents));
  }
  ABSL_ASSIGN_OR_RETURN(const Labelled y,
                        Contract(b, operands, result, extents));
  return CastTo(b, y.tensor, tensors[0].type);
}

}  // namespace

Expr WideProduct(Expr x, Expr y) {
  return Cast(Accumulator(x.type()), x) * Cast(Accumulator(y.type()), y);
}

absl::StatusOr<Tensor> WideMatmul(Builder& b, const Tensor& x,
                                  const Tensor& y) {
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 1));
  ABSL_RETURN_IF_ERROR(CheckRank(b, y, 1));
  // A vector has no row, or no column.
  const int x_batch = std::max(x.rank() - 2, 0);
  const int y_batch = std::max(y.rank() - 2, 0);
  const Shape rows = Part(x.shape, x_batch, x.rank() - 1);
  const Shape columns = Part(y.shape, y_batch + 1);
  const Expr depth = x.shape.back();
  if (y.shape[y_batch] != depth) {
    return Invalid("contracts dimensions of size ", ToString(depth), " and ",
                   ToString(y.shape[y_batch]), ": ", b.Describe(x), " and ",
                   b.Describe(y),
                   columns == Shape{depth}
                       ? "; transposing that would make the sizes agree"
                       : "");
  }
  const Shape x_outer = Part(x.shape, 0, x_batch);
  const Shape y_outer = Part(y.shape, 0, y_batch);
  const std::optional<Shape> outer = BroadcastShapes(x_outer, y_outer);
  if (!outer) {
    return Invalid("cannot broadcast the leading axes together: ",
                   b.Describe(x), " and ", b.Describe(y));
  }
  const Shape shape = Join({*outer, rows, columns});
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  const int row = static_cast<int>(outer->size());
  const int column = row + static_cast<int>(rows.size());
  return b.Reduce(
      "matmul", shape, {depth}, Op::kAdd,
      [&](const Indices& i, const Indices& k) {
        const Indices batch = Part(i, 0, row);
        return WideProduct(
            x.At(Join(
                {BroadcastIndices(x_outer, batch), Part(i, row, column), k})),
            y.At(Join({BroadcastIndices(y_outer, batch), k, Part(i, column)})));
      });
}

std::vector<OpDef> ProductOps() {
  return {
      Define("matmul", "x, y",
             "The matrix product over the last two axes, broadcasting the "
             "others. A vector is a row on the left and a column on the right.",
             Matmul),
      Define("gemm",
             "a, b, c = none, alpha = 1.0, beta = 1.0, trans_a|transA = false, "
             "trans_b|transB = false",
             "`alpha * matmul(a, b) + beta * c`, for matrices.", Gemm),
      Define("outer", "x, y", "Every product of the elements of two vectors.",
             Outer),
      Variadic(Define("einsum", "equation, operands",
                      "Einstein summation over any number of operands, taken "
                      "in pairs, cheapest first.",
                      Einsum)),
  };
}

}  // namespace kiln
