#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/frontend/onnx/converters.h"
#include "generator/frontend/onnx/node.h"
#include "generator/ops/builder.h"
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

using Result = absl::StatusOr<Value>;
using List = std::vector<Value>;

Result Identity(OnnxNode& n) { return n.Input(0); }

Result ConstantOp(OnnxNode& n) {
  if (n.attributes.size() != 1) return Invalid("needs exactly one value");
  const auto& [name, value] = *n.attributes.begin();
  return ToTensor(n.b, value,
                  name.starts_with("value_int") ? DType::kI64 : DType::kF32);
}

Result ConstantOfShape(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Shape shape, n.Get<Shape>(n.Input(0)));
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  ABSL_ASSIGN_OR_RETURN(const auto value,
                        n.Get<std::optional<Tensor>>(n.Take("value")));
  const std::optional<Expr> fill =
      value ? n.b.LiteralOf(*value) : Constant(DType::kF32, 0);
  if (!fill) return Invalid("needs a value of one element");
  return n.b.Literal(*fill, shape);
}

Result ShapeOp(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
  const auto end = [&](std::optional<int64_t> given, int64_t fallback) {
    const int64_t axis = given.value_or(fallback);
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  using Axis = std::optional<int64_t>;
  ABSL_ASSIGN_OR_RETURN(const Axis first, n.Get<Axis>(n.Take("start")));
  ABSL_ASSIGN_OR_RETURN(const Axis last, n.Get<Axis>(n.Take("end")));
  List sizes;
  for (int64_t d = end(first, 0); d < end(last, x.rank()); ++d) {
    sizes.emplace_back(x.shape[d]);
  }
  return ToTensor(n.b, sizes, DType::kI64);
}

Result SizeOp(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Value size, n.Call("size", {n.inputs}));
  return ToTensor(n.b, size);
}

// A size of 0 copies the input's, unless `allowzero` is set.
Result Reshape(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
  ABSL_ASSIGN_OR_RETURN(Shape shape, n.Get<Shape>(n.Input(1)));
  ABSL_ASSIGN_OR_RETURN(const auto allow_zero,
                        n.Get<std::optional<bool>>(n.Take("allowzero")));
  for (size_t d = 0; d < std::min(shape.size(), x.shape.size()); ++d) {
    if (shape[d] == Index(0) && allow_zero != true) shape[d] = x.shape[d];
  }
  return n.Call("reshape", {{x, List(shape.begin(), shape.end())}});
}

Result ConcatOp(OnnxNode& n) {
  return n.Forward("concatenate", {{Value(n.inputs)}});
}

// With no sizes given, the parts are equal but for a smaller last one.
Result Split(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
  ABSL_ASSIGN_OR_RETURN(const int64_t given, n.Get<int64_t>(n.Take("axis")));
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, x.rank()));
  ABSL_ASSIGN_OR_RETURN(
      std::optional<Shape> sizes,
      n.Get<std::optional<Shape>>(n.Input(1).IsNone() ? n.Take("split")
                                                      : n.Input(1)));
  const Expr extent = x.shape[axis];
  const int64_t count = std::ssize(n.outputs);
  if (!sizes || sizes->empty()) {
    const Expr size = CeilDiv(extent, count);
    sizes = Shape(count, size);
    sizes->back() = extent - size * (count - 1);
  }
  List parts;
  Expr first = Index(0);
  for (const Expr size : *sizes) {
    ABSL_RETURN_IF_ERROR(CheckShape({size}));
    parts.emplace_back(Sliced(n.b, x, axis, first, size));
    first = first + size;
  }
  if (first != extent) {
    return Invalid("has parts of sizes ", ShapeString(*sizes), " on axis ",
                   axis, ", but ", n.b.Describe(x));
  }
  return parts;
}

Result Pad(OnnxNode& n) {
  if (n.inputs.size() == 1) return n.Forward("pad", {n.inputs});
  return n.Call("pad", {{n.Input(0), n.Input(1), n.Take("mode"), n.Input(2),
                         n.Input(3)}});
}

Result Range(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Tensor start, n.Get<Tensor>(n.Input(0)));
  return n.Call("arange", {n.inputs, {{"dtype", start.type}}});
}

Result EyeLike(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
  ABSL_RETURN_IF_ERROR(CheckRank(n.b, x, 2, 2));
  ABSL_ASSIGN_OR_RETURN(const auto code,
                        n.Get<std::optional<int64_t>>(n.Take("dtype")));
  ABSL_ASSIGN_OR_RETURN(const DType type,
                        FromOnnxType(code.value_or(ToOnnxType(x.type))));
  return n.Call("eye", {{x.shape[0], x.shape[1], n.Take("k"), type}});
}

Result Trilu(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const bool upper, n.Get<bool>(n.Take("upper")));
  return n.Call(upper ? "triu" : "tril", {n.inputs});
}

// The indices and the depth may be floats.
Result OneHot(OnnxNode& n) {
  for (const int i : {0, 1}) {
    ABSL_ASSIGN_OR_RETURN(n.inputs[i],
                          n.Call("cast", {{n.inputs[i], DType::kI64}}));
  }
  return n.Forward("one_hot", {n.inputs});
}

// Before opset 11 there was one way to place the samples, in which the nearest
// is the next on an axis that shrinks, and otherwise the previous.
Result Upsample(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(
      const auto factors,
      n.Get<std::vector<double>>(n.Input(1).IsNone() ? n.Take("scales")
                                                     : n.Input(1)));
  Value y = n.Input(0);
  for (const bool shrinks : {true, false}) {
    List scales;
    for (const double factor : factors) {
      scales.push_back(RealValue((factor < 1) == shrinks ? factor : 1));
    }
    ABSL_ASSIGN_OR_RETURN(
        y, n.Forward(
               "resize",
               {{y, scales},
                {{"coordinate_transformation_mode", std::string("asymmetric")},
                 {"nearest_mode", std::string(shrinks ? "ceil" : "floor")}}}));
  }
  return y;
}

Result Resize(OnnxNode& n) {
  if (n.version < 11) return Upsample(n);
  ABSL_ASSIGN_OR_RETURN(
      const std::string transform,
      n.Get<std::string>(n.attributes["coordinate_transformation_mode"]));
  const Value roi = transform == "tf_crop_and_resize" ? n.Input(1) : Value();
  return n.Forward("resize",
                   {{n.Input(0), n.Input(2), n.Input(3)}, {{"roi", roi}}});
}

// Only tensors get this far, and they are always present.
Result OptionalHasElement(OnnxNode& n) {
  return n.b.Literal(Bool(!n.Input(0).IsNone()));
}

}  // namespace

Converters TensorConverters() {
  return {
      {"Concat", ConcatOp},
      {"Constant", ConstantOp},
      {"ConstantOfShape", ConstantOfShape},
      {"DepthToSpace", As("depth_to_space")},
      {"Expand", As("expand")},
      {"EyeLike", EyeLike},
      {"Flatten", As("flatten")},
      {"Gather", As("gather")},
      {"GatherElements", As("gather_elements")},
      {"GatherND", As("gather_nd")},
      {"GridSample", As("grid_sample")},
      {"Identity", Identity},
      {"OneHot", OneHot},
      {"OptionalGetElement", Identity},
      {"OptionalHasElement", OptionalHasElement},
      {"Pad", Pad},
      {"Range", Range},
      {"Reshape", Reshape},
      {"Resize", Resize},
      {"ReverseSequence", As("reverse_sequence")},
      {"Scatter", As("scatter_elements")},
      {"ScatterElements", As("scatter_elements")},
      {"ScatterND", As("scatter_nd")},
      {"Shape", ShapeOp},
      {"Size", SizeOp},
      {"Slice", As("slice")},
      {"SpaceToDepth", As("space_to_depth")},
      {"Split", Split},
      {"Squeeze", As("squeeze")},
      {"TensorScatter", As("tensor_scatter")},
      {"Tile", As("tile")},
      {"Transpose", As("transpose")},
      {"Trilu", Trilu},
      {"Unsqueeze", As("unsqueeze")},
      {"Upsample", Upsample},
  };
}

}  // namespace kiln
