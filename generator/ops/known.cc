#include "generator/ops/known.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "generator/ops/builder.h"
#include "generator/ops/shapes.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/index.h"
#include "ir/stage.h"
#include "ir/views.h"
#include "ir/visit.h"

namespace kiln {
namespace {

constexpr std::string_view kUnknownTensor = "kiln/unknown_tensor";
// Far more than shape arithmetic needs.
constexpr int64_t kMaxKnownElements = 1 << 16;
constexpr int64_t kMaxFoldedTerms = 64;
constexpr int kMaxDepth = 1000;

// The index that an integer stands for, or an empty Expr.
Expr AsIndex(Expr e) {
  if (!IsInteger(e.type())) return {};
  if (const std::optional<int64_t> value = e.AsInt()) return Index(*value);
  if (e.type() == DType::kIndex) return e;
  if (!e.Is(Op::kCast)) return {};
  const Expr index = AsIndex(e.arg(0));
  const auto fits = [&](int64_t v) { return WrapToType(e.type(), v) == v; };
  return index && fits(index.bounds().min) && fits(index.bounds().max) ? index
                                                                       : Expr();
}

// `e` with `args`. Integer arithmetic on sizes is redone on indices, where it
// simplifies.
Expr Rebuild(Expr e, const std::vector<Expr>& args) {
  std::vector<Expr> indices;
  for (const Expr arg : args) {
    const Expr index = AsIndex(arg);
    if (!index || index.bounds().min < -kMaxElements ||
        index.bounds().max > kMaxElements) {
      return WithArgs(e, args);
    }
    indices.push_back(index);
  }
  switch (e.op()) {
    case Op::kDiv:
    case Op::kRem:
      if (indices[0].bounds().min < 0 || indices[1].bounds().min < 0) break;
      return Cast(e.type(),
                  Apply(e.Is(Op::kDiv) ? Op::kFloorDiv : Op::kMod, indices));
    case Op::kNeg:
      return Cast(e.type(), 0 - indices[0]);
    case Op::kAdd:
    case Op::kSub:
    case Op::kMul:
    case Op::kFloorDiv:
    case Op::kMod:
    case Op::kMin:
    case Op::kMax:
    case Op::kEq:
    case Op::kLt:
    case Op::kLe:
      return Cast(e.type(), Apply(e.op(), indices));
    default:
      break;
  }
  return WithArgs(e, args);
}

// Replaces reads at constant positions with what defines them.
class Resolver {
 public:
  explicit Resolver(Builder& b) : b_(b) {}

  // An expression that reads nothing, or an empty one.
  Expr Resolve(Expr e) {
    if (!e.node().reads_memory) return e;
    if (auto it = resolved_.find(e); it != resolved_.end()) return it->second;
    if (depth_ == kMaxDepth) return {};
    ++depth_;
    const Expr result = ResolveNode(e);
    --depth_;
    return resolved_[e] = result;
  }

 private:
  Expr ResolveNode(Expr e) {
    std::vector<Expr> args;
    for (const Expr arg : e.args()) {
      args.push_back(Resolve(arg));
      if (!args.back()) return {};
      // The side not taken may be unknown or out of range.
      if (e.Is(Op::kSelect) && args[0].AsInt()) {
        return Resolve(e.arg(args[0] == Bool(true) ? 1 : 2));
      }
    }
    if (e.Is(Op::kRead)) return ResolveRead(e.name(), args);
    if (!e.Is(Op::kCheckedIndex)) return Rebuild(e, args);
    const std::optional<int64_t> index = args[0].AsInt();
    const int64_t extent = args[1].AsInt().value_or(0);
    if (!index || *index < -extent || *index >= extent) return {};
    return Index(*index < 0 ? *index + extent : *index);
  }

  Expr ResolveRead(const std::string& name, const Indices& at) {
    const Node* node = b_.Definition(name);
    if (node == nullptr) return {};
    const Tensors results = node->results();
    const Tensor& tensor = *std::ranges::find(results, name, &Tensor::name);
    if (const auto* view = std::get_if<ViewNode>(&node->op)) {
      return Resolve(ReadThrough(*view, at));
    }
    if (const std::optional<Array> array = b_.ValueOf(tensor)) {
      const int64_t offset = Flatten(at, tensor.shape).AsInt().value_or(-1);
      if (offset < 0 || offset >= array->size()) return {};
      return ElementOf(*array, offset);
    }
    const auto* stage = std::get_if<Stage>(&node->op);
    if (stage == nullptr || results.size() != 1) return {};
    if (stage->kind == StageKind::kMap) return Resolve(ValuesAt(*stage, at)[0]);
    return stage->kind == StageKind::kReduce ? Fold(*stage, at) : Expr();
  }

  Expr Fold(const Stage& stage, const Indices& at) {
    Shape extents;
    for (const DomainAxis& axis : stage.domain) extents.push_back(axis.extent);
    const std::optional<int64_t> terms = Product(extents).AsInt();
    if (!terms || *terms > kMaxFoldedTerms) return {};
    Expr total = stage.combiner.identity[0];
    for (int64_t t = 0; t < *terms; ++t) {
      const Indices point = Join({at, Unflatten(Index(t), extents)});
      const Expr term = Substitute(stage.values[0], Zip(stage.vars(), point));
      total = stage.combiner({total}, {term})[0];
    }
    return Resolve(total);
  }

  Builder& b_;
  absl::flat_hash_map<Expr, Expr> resolved_;
  int depth_ = 0;
};

}  // namespace

Expr ElementOf(const Array& array, int64_t offset) {
  return IsFloat(array.type())
             ? Constant(array.type(), array.Real(offset))
             : IntConstant(array.type(), array.Integer(offset));
}

absl::StatusOr<std::vector<Expr>> KnownElements(Builder& b, const Tensor& x) {
  const int64_t count = Product(x.shape).AsInt().value_or(-1);
  if (count < 0 || count > kMaxKnownElements) {
    return Invalid("needs a short list, but ", b.Describe(x));
  }
  Resolver resolver(b);
  std::vector<Expr> elements;
  for (int64_t offset = 0; offset < count; ++offset) {
    Expr e = resolver.Resolve(x.At(Unflatten(Index(offset), x.shape)));
    if (e && IsInteger(e.type())) e = AsIndex(e);
    // Any variable is a loop's, which no shape may follow.
    if (!e || !(e.Is(Op::kConstant) || e.type() == DType::kIndex) ||
        !Collect(e, Op::kVar).empty()) {
      absl::Status status =
          Unsupported("needs values that are known at build time, but ",
                      b.Describe(x), " and is known only at run time");
      status.SetPayload(kUnknownTensor, absl::Cord(x.name));
      return status;
    }
    elements.push_back(e);
  }
  return elements;
}

std::optional<std::string> UnknownTensor(const absl::Status& status) {
  const std::optional<absl::Cord> name = status.GetPayload(kUnknownTensor);
  return name ? std::optional(std::string(*name)) : std::nullopt;
}

}  // namespace kiln
