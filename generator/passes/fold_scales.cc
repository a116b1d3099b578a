#include "generator/passes/fold_scales.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "generator/passes/dead_code.h"
#include "generator/passes/walk.h"
#include "ir/index.h"
#include "ir/schedule/plan.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// The most maps, such as a bias and then a normalization, that are merged.
constexpr int kMaxChain = 8;

// scale * x + offset, where both read only constants. No offset is empty.
struct Affine {
  Expr scale;
  Expr offset;
};

Expr OffsetAfter(Op op, Expr offset, Expr constant) {
  if (offset) return Apply(op, {offset, constant});
  if (op == Op::kAdd) return constant;
  return op == Op::kSub ? -constant : Expr();
}

// The position in `to` that has the row-major offset of the axes of `from`.
std::vector<Expr> Reshape(const Stage& from, const Stage& to) {
  if (from.shape() == to.shape()) return from.axes;
  return Unflatten(Flatten(from.axes, from.shape()), to.shape());
}

class Folder {
 public:
  explicit Folder(Function& function)
      : tensors_(AllTensors(function)),
        constants_(AllConstants(function)),
        exposed_(ExposedTensors(function)) {
    for (Node* node : AllNodes(function.nodes)) {
      for (const std::string& name : node->operands())
        readers_[name].push_back(node);
    }
  }

  void Run(std::vector<Node>& nodes) {
    absl::flat_hash_set<const Node*> moved;
    for (const Node& node : nodes) {
      const auto* stage = std::get_if<Stage>(&node.op);
      if (stage != nullptr && IsSumOfProducts(*stage) && Fold(node, *stage)) {
        moved.insert(&node);
      }
    }
    std::vector<Node> result;
    for (Node& node : nodes) {
      if (const auto it = before_.find(&node); it != before_.end()) {
        result.insert(result.end(), it->second.begin(), it->second.end());
      }
      if (!moved.contains(&node) && !absorbed_.contains(&node)) {
        result.push_back(std::move(node));
      }
    }
    nodes = std::move(result);
  }

 private:
  bool IsConstant(Expr e) const {
    return std::ranges::all_of(Collect(e, Op::kRead), [&](Expr read) {
      return constants_.contains(read.name());
    });
  }

  // The only reader of `stage`, if it is a map with one read of it, at its own
  // row-major position. Sets `read`.
  Node* NextInChain(const Stage& stage, Expr& read) const {
    const auto readers = readers_.find(stage.name());
    if (exposed_.contains(stage.name()) || readers == readers_.end() ||
        readers->second.size() != 1 || before_.contains(readers->second[0]) ||
        absorbed_.contains(readers->second[0])) {
      return nullptr;
    }
    const auto* map = std::get_if<Stage>(&readers->second[0]->op);
    if (map == nullptr || map->kind != StageKind::kMap ||
        map->values.size() != 1) {
      return nullptr;
    }
    std::vector<Expr> reads = map->reads();
    std::erase_if(reads, [&](Expr e) { return e.name() != stage.name(); });
    read = reads[0];
    return reads.size() == 1 && !IsGather(read) &&
                   ViewNode{"", map->axes, stage.result(), read.args()}
                       .IsReshape()
               ? readers->second[0]
               : nullptr;
  }

  // Grows `part`, a subexpression of `root` that equals `affine`, as long as
  // its only use is arithmetic with a constant.
  Expr Grow(Expr root, Expr part, Affine& affine) const {
    absl::flat_hash_map<Expr, std::vector<Expr>> uses;
    Visit(root, [&](Expr e) {
      for (Expr arg : e.args()) uses[arg].push_back(e);
    });
    while (uses[part].size() == 1) {
      const Expr use = uses[part][0];
      const Op op = use.op();
      const bool is_first = use.arg(0) == part;
      const bool commutes = op == Op::kAdd || op == Op::kMul;
      if (!commutes && !(is_first && (op == Op::kSub || op == Op::kDiv))) break;
      const Expr constant = use.arg(is_first ? 1 : 0);
      if (!IsConstant(constant)) break;
      if (op == Op::kMul || op == Op::kDiv) {
        affine.scale = Apply(op, {affine.scale, constant});
      }
      affine.offset = OffsetAfter(op, affine.offset, constant);
      part = use;
    }
    return part;
  }

  // A map of `value` over the variables that it uses, and the read of that.
  Expr Tabulate(const std::string& stem, Expr value, std::vector<Expr> vars,
                const std::string& where, std::vector<Node>& nodes) {
    std::erase_if(vars, [&](Expr var) { return !Uses(value, var); });
    std::string name = stem;
    while (tensors_.contains(name)) name += '_';
    const Stage stage = {.results = {name}, .axes = vars, .values = {value}};
    nodes.push_back({stage, where});
    return (tensors_[name] = stage.result()).At(vars);
  }

  // Whether scaling `weight` by `scale` is worthwhile and makes it no larger.
  bool Absorbs(Expr weight, Expr scale) const {
    const std::vector<Expr> vars = Collect(weight, Op::kVar);
    const std::vector<Expr> channels = Collect(scale, Op::kVar);
    // Where a sum stops short, as over j <= i, w[i - j] may not exist.
    return weight.Is(Op::kRead) && IsConstant(weight) &&
           IsInRange(weight, tensors_.at(weight.name()).shape) &&
           !channels.empty() && Collect(weight * scale, Op::kSize).empty() &&
           std::ranges::all_of(channels,
                               [&](Expr var) { return Uses(weight, var); }) &&
           Bound(Product(Stage{.axes = vars}.shape())) <=
               constants_.at(weight.name()).size();
  }

  bool Fold(const Node& node, Stage sum) {
    const Expr product = sum.values[0];
    if (!IsFloat(product.type())) return false;
    const size_t side = IsConstant(product.arg(1)) ? 1 : 0;
    const Expr weight = product.arg(side);

    // `affine` is in terms of the axes of `last`.
    Affine affine = {Like(product, 1), {}};
    std::vector<const Node*> chain;
    const Stage* last = &sum;
    for (int length = 0; length < kMaxChain; ++length) {
      Expr read;
      Node* next = NextInChain(*last, read);
      if (next == nullptr) return false;
      Stage& map = std::get<Stage>(next->op);
      const Substitution onward = Zip(last->axes, read.args());
      affine.scale = Substitute(affine.scale, onward);
      if (affine.offset) affine.offset = Substitute(affine.offset, onward);
      const Expr part = Grow(map.values[0], read, affine);
      const Expr scale =
          Substitute(affine.scale, Zip(map.axes, Reshape(sum, map)));
      if (Absorbs(weight, scale)) {
        std::vector<Node>& nodes = before_[next];
        std::vector<Expr> factors = product.args();
        factors[side] = Tabulate(weight.name() + "_scaled", weight * scale,
                                 Collect(weight, Op::kVar), node.where, nodes);
        sum.values = {factors[0] * factors[1]};
        nodes.push_back({sum, node.where});
        Expr value = sum.result().At(Reshape(map, sum));
        if (affine.offset) {
          value = value + Tabulate(map.name() + "_offset", affine.offset,
                                   map.axes, next->where, nodes);
        }
        map.values = {Substitute(map.values[0], {{part, value}})};
        absorbed_.insert(chain.begin(), chain.end());
        return true;
      }
      if (part != map.values[0] || !map.rule.empty()) return false;
      chain.push_back(next);
      last = &map;
    }
    return false;
  }

  absl::flat_hash_map<std::string, Tensor> tensors_;
  absl::flat_hash_map<std::string, Array> constants_;
  absl::flat_hash_set<std::string> exposed_;
  // A loop counts as a reader, so a chain never enters one.
  absl::flat_hash_map<std::string, std::vector<Node*>> readers_;
  // A contraction moves down to the map that scaled it, where every constant
  // that it now needs is defined.
  absl::flat_hash_map<const Node*, std::vector<Node>> before_;
  absl::flat_hash_set<const Node*> absorbed_;
};

}  // namespace

Function FoldScales(Function function) {
  Folder(function).Run(function.nodes);
  return EliminateDeadCode(std::move(function));
}

}  // namespace kiln
