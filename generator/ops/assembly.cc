#include "generator/ops/assembly.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/families.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "generator/ops/view.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

// The one element of `value`, where an untyped number takes `type`.
absl::StatusOr<Expr> FillValue(Builder& b, const Value& value,
                               std::optional<DType> type) {
  ABSL_ASSIGN_OR_RETURN(const Tensor fill, ToTensor(b, value, type));
  if (Product(fill.shape) != Index(1) ||
      fill.type != type.value_or(fill.type)) {
    return Invalid("needs one value of type ", Name(type.value_or(fill.type)),
                   " to fill with, but ", b.Describe(fill));
  }
  return b.LiteralOf(fill).value_or(fill.At(Indices(fill.rank(), Index(0))));
}

absl::StatusOr<Tensor> Full(Builder& b, const Shape& shape, const Value& value,
                            std::optional<DType> type) {
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  ABSL_ASSIGN_OR_RETURN(const Expr fill, FillValue(b, value, type));
  return b.Map("full", shape, [&](const Indices&) { return fill; });
}

auto Filled(int64_t value) {
  return [value](Builder& b, const Shape& shape, DType type) {
    return Full(b, shape, IntegerValue(value), type);
  };
}

auto FilledLike(int64_t value) {
  return [value](Builder& b, const Tensor& x) {
    return Full(b, x.shape, IntegerValue(value), x.type);
  };
}

absl::StatusOr<Tensor> ArrayOp(Builder& b, const Value& values,
                               std::optional<DType> type) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, ToTensor(b, values, type));
  return CastTo(b, x, type.value_or(x.type));
}

absl::StatusOr<Value> ShapeOp(Builder& /*b*/, const Tensor& x) {
  return std::vector<Value>(x.shape.begin(), x.shape.end());
}

absl::StatusOr<Value> SizeOp(Builder& /*b*/, const Tensor& x,
                             std::optional<int64_t> given) {
  if (!given) return Product(x.shape);
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(*given, x.rank()));
  return x.shape[axis];
}

absl::StatusOr<Tensor> IntegerRange(Builder& b, const Value& range,
                                    DType type) {
  Indices ends;
  ABSL_RETURN_IF_ERROR(Convert(b, range, ends));
  const int64_t step = ends[2].AsInt().value_or(0);
  if (step == 0) return Invalid("needs a fixed step other than 0");
  const Expr distance = step > 0 ? ends[1] - ends[0] : ends[0] - ends[1];
  return b.Map(
      "arange", {Max(CeilDiv(distance, std::abs(step)), 0)},
      [&](const Indices& i) { return Cast(type, ends[0] + i[0] * step); });
}

absl::StatusOr<Tensor> RealRange(Builder& b, const Value& range, DType type) {
  std::vector<double> ends;
  ABSL_RETURN_IF_ERROR(Convert(b, range, ends));
  const double count = std::max(std::ceil((ends[1] - ends[0]) / ends[2]), 0.0);
  if (ends[2] == 0 || !(count <= static_cast<double>(kMaxElements))) {
    return Invalid("has no end, stepping by ", ends[2]);
  }
  return b.Map("arange", {Index(static_cast<int64_t>(count))},
               [&](const Indices& i) {
                 return Cast(type, ends[0] + Cast(DType::kF64, i[0]) * ends[2]);
               });
}

absl::StatusOr<Tensor> Arange(Builder& b, const Value& start, const Value& stop,
                              const Value& step, std::optional<DType> type) {
  const std::vector<Value> range = {stop.IsNone() ? IntegerValue(0) : start,
                                    stop.IsNone() ? start : stop, step};
  const bool real = absl::c_any_of(range, [](const Value& value) {
    const auto* tensor = value.As<Tensor>();
    return value.As<Real>() != nullptr ||
           (tensor != nullptr && IsFloat(tensor->type));
  });
  return real ? RealRange(b, range, type.value_or(DType::kF32))
              : IntegerRange(b, range, type.value_or(DType::kI64));
}

absl::StatusOr<Tensor> Eye(Builder& b, Expr rows, std::optional<Expr> columns,
                           int64_t k, DType type) {
  const Shape shape = {rows, columns.value_or(rows)};
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  return b.Map("eye", shape, [&](const Indices& i) {
    return Select(Eq(i[0] + k, i[1]), IntConstant(type, 1),
                  IntConstant(type, 0));
  });
}

auto Triangle(bool upper) {
  return [upper](Builder& b, const Tensor& x,
                 const Value& offset) -> absl::StatusOr<Tensor> {
    ABSL_RETURN_IF_ERROR(CheckRank(b, x, 2));
    // A known offset makes the condition a guard.
    Expr k;
    if (!Convert(b, offset, k).ok()) {
      ABSL_ASSIGN_OR_RETURN(k, FillValue(b, offset, DType::kI64));
    }
    return b.Map(upper ? "triu" : "tril", x.shape, [&](const Indices& i) {
      const Expr diagonal = Cast(k.type(), i[x.rank() - 1] - i[x.rank() - 2]);
      return Select(upper ? Le(k, diagonal) : Le(diagonal, k), x.At(i),
                    IntConstant(x.type, 0));
    });
  };
}

absl::StatusOr<Tensor> Stack(Builder& b, Tensors parts, int64_t given) {
  for (Tensor& part : parts) {
    ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, part.rank() + 1));
    part = Unsqueezed(b, part, {axis});
  }
  return Concatenate(b, parts, given);
}

// A balanced tree of guards, so that many parts make no deep expression.
Expr ReadParts(const Tensors& parts, const Indices& starts, size_t first,
               size_t end, int axis, const Indices& i) {
  if (end - first == 1) {
    return parts[first].At(With(i, axis, i[axis] - starts[first]));
  }
  const size_t middle = (first + end) / 2;
  return Select(Lt(i[axis], starts[middle]),
                ReadParts(parts, starts, first, middle, axis, i),
                ReadParts(parts, starts, middle, end, axis, i));
}

// What goes before each of `count` axes, and then what goes after each.
absl::StatusOr<Indices> PadWidths(Builder& b, const Value& given,
                                  size_t count) {
  const auto* list = given.As<std::vector<Value>>();
  Indices widths;
  if (list != nullptr && !list->empty() &&
      list->front().As<std::vector<Value>>() != nullptr) {
    std::vector<Indices> pairs;
    ABSL_RETURN_IF_ERROR(Convert(b, given, pairs));
    for (const size_t side : {0, 1}) {
      for (const Indices& pair : pairs) {
        if (pair.size() != 2) return Invalid("needs [before, after] pairs");
        widths.push_back(pair[side]);
      }
    }
  } else {
    ABSL_RETURN_IF_ERROR(Convert(b, given, widths));
  }
  if (widths.size() == 1 || widths.size() == 2) {
    return Join(
        {Indices(count, widths.front()), Indices(count, widths.back())});
  }
  if (widths.size() != 2 * count) {
    return Invalid("is given ", widths.size(), " widths for ", count,
                   " axes, which have two sides each");
  }
  return widths;
}

enum PadMode : uint8_t { kConstant, kEdge, kReflect, kSymmetric, kWrap };

// Where position `p` of an axis, perhaps outside it, takes its value from.
// `low` and `high` are the least and greatest p.
Expr PadSource(PadMode mode, Expr p, Expr extent, Expr low, Expr high) {
  if (mode == kEdge || extent == Index(1)) return Min(Max(p, 0), extent - 1);
  if (mode == kWrap) return Mod(p, extent);
  // Mirrors stand at -shift / 2 and at (period - shift) / 2.
  const int shift = mode == kSymmetric ? 1 : 0;
  const Expr period = 2 * (extent - 1 + shift);
  const bool mirrored_once =
      ProveLe(1 - extent - shift, low) && ProveLe(high, period - shift);
  const Expr q = mirrored_once ? Max(p, -shift - p) : Mod(p, period);
  return Max(Min(q, period - shift - q), 0);
}

absl::StatusOr<Tensor> Pad(Builder& b, const Tensor& x, const Value& pad_width,
                           const std::string& mode_name, const Value& value,
                           const std::optional<Integers>& given_axes) {
  ABSL_ASSIGN_OR_RETURN(const int mode, Choose("mode", mode_name,
                                               {"constant", "edge", "reflect",
                                                "symmetric", "wrap"}));
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> axes,
                        ResolveAxes(given_axes, x.rank()));
  ABSL_ASSIGN_OR_RETURN(const Indices widths,
                        PadWidths(b, pad_width, axes.size()));
  ABSL_ASSIGN_OR_RETURN(const Expr fill, FillValue(b, value, x.type));
  Shape shape = x.shape;
  for (size_t a = 0; a < axes.size(); ++a) {
    Expr& extent = shape[axes[a]];
    extent = extent + widths[a] + widths[axes.size() + a];
    if (!extent.AsInt()) extent = Max(extent, 0);
    if (mode != kConstant && x.shape[axes[a]] == Index(0) &&
        extent != Index(0)) {
      return Invalid("has nothing to repeat: ", b.Describe(x));
    }
  }
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  if (absl::c_all_of(widths, [](Expr e) { return e == Index(0); })) return x;
  return b.Map("pad", shape, [&](Indices i) {
    for (size_t a = 0; a < axes.size(); ++a) {
      const int d = axes[a];
      i[d] = i[d] - widths[a];
      if (mode == kConstant ||
          (shape[d] == x.shape[d] && widths[a] == Index(0)))
        continue;
      i[d] = PadSource(static_cast<PadMode>(mode), i[d], x.shape[d],
                       0 - widths[a], shape[d] - 1 - widths[a]);
    }
    // A run-time size can be 0, which leaves nothing to read in any mode.
    return mode == kConstant || !Product(x.shape).AsInt() ? ReadOr(x, i, fill)
                                                          : x.At(i);
  });
}

}  // namespace

absl::StatusOr<Tensor> Concatenate(Builder& b, const Tensors& parts,
                                   int64_t given) {
  if (parts.empty()) return Invalid("needs at least one tensor");
  const Tensor& model = parts[0];
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, model.rank()));
  Tensors filled;
  Indices starts = {Index(0)};
  for (const Tensor& part : parts) {
    ABSL_RETURN_IF_ERROR(CheckSameType(b, model, part));
    if (part.rank() != model.rank() ||
        Drop(part.shape, {axis}) != Drop(model.shape, {axis})) {
      return Invalid("needs shapes that differ only on axis ", axis, ", but ",
                     b.Describe(model), " and ", b.Describe(part));
    }
    if (part.shape[axis] == Index(0)) continue;
    filled.push_back(part);
    starts.push_back(starts.back() + part.shape[axis]);
  }
  if (filled.size() <= 1) return filled.empty() ? model : filled[0];
  return b.Map("concatenate", With(model.shape, axis, starts.back()),
               [&](const Indices& i) {
                 return ReadParts(filled, starts, 0, filled.size(), axis, i);
               });
}

Expr ReadOr(const Tensor& x, const Indices& i, Expr fill) {
  Expr inside = Bool(true);
  for (int d = 0; d < x.rank(); ++d) {
    if (i[d].Is(Op::kVar) && i[d].arg(0) == x.shape[d]) continue;
    inside = And(inside, InRange(i[d], x.shape[d]));
    // A remainder counts as in range, but is not if the divisor is 0.
    if (i[d].Is(Op::kMod)) inside = And(inside, Lt(0, x.shape[d]));
  }
  return Select(inside, x.At(i), fill);
}

std::vector<OpDef> AssemblyOps() {
  return {
      Define("array", "values, dtype = none",
             "A tensor of nested lists; by default `i64` or `f32`.", ArrayOp),
      Define("zeros", "shape, dtype = f32", "All 0.", Filled(0)),
      Define("ones", "shape, dtype = f32", "All 1.", Filled(1)),
      Define("full", "shape, fill_value, dtype = none", "All one value.", Full),
      Define("zeros_like", "x", "All 0, with the type and shape of `x`.",
             FilledLike(0)),
      Define("ones_like", "x", "All 1, with the type and shape of `x`.",
             FilledLike(1)),
      Define("arange", "start, stop = none, step = 1, dtype = none",
             "From `start` up to `stop`; with one argument, from 0 up to it.",
             Arange),
      Define("eye", "n, m = none, k = 0, dtype = f32",
             "An `n` by `m` matrix with ones on diagonal `k`.", Eye),
      Define("shape", "x", "The sizes of `x`, as a list of integers.", ShapeOp),
      Define("size", "x, axis = none",
             "The number of elements, or the size of one axis.", SizeOp),
      Define("concatenate|concat", "tensors, axis = 0",
             "Joins a list of tensors along an axis.", Concatenate),
      Define("stack", "tensors, axis = 0",
             "Joins a list of tensors along a new axis.", Stack),
      Define("pad",
             "x, pad_width|pads, mode = \"constant\", "
             "constant_values|constant_value|value = 0, axes = none",
             "Widths are one number, `[before, after]`, such a pair per axis, "
             "or all befores and then all afters; negative ones crop. Modes: "
             "`constant`, `edge`, `reflect`, `symmetric`, `wrap`.",
             Pad),
      Define("tril", "x, k = 0", "Zeroes what is above diagonal `k`.",
             Triangle(false)),
      Define("triu", "x, k = 0", "Zeroes what is below diagonal `k`.",
             Triangle(true)),
  };
}

}  // namespace kiln
