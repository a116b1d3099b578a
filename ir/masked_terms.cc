#include "ir/masked_terms.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// Wherever `kept` is false, an expression is the constant `outside`.
struct Mask {
  Expr kept;
  Expr outside;
};

// A masked position contributes nothing, whatever it is combined with.
Expr OutsideAfter(Expr e, size_t operand, Expr outside) {
  const Expr other =
      e.args().back() == e.arg(operand) ? e.arg(0) : e.args().back();
  const bool lowest = outside == Lowest(outside.type());
  const bool scales = e.Is(Op::kMul) || (e.Is(Op::kDiv) && operand == 0);
  if (e.Is(Op::kCast)) {
    return IsFloat(e.type()) ? Cast(e.type(), outside) : Expr();
  }
  if (!lowest) return scales ? outside : Expr();
  if (e.Is(Op::kExp)) return Like(e, 0);
  const bool stays = e.Is(Op::kAdd) || (e.Is(Op::kSub) && operand == 0) ||
                     (scales && other.Is(Op::kConstant) && other.real() > 0);
  return stays ? outside : Expr();
}

class Skipper {
 public:
  explicit Skipper(const std::function<Expr(Expr)>& on_indices)
      : on_indices_(on_indices) {}

  void Visit(Stage& stage) {
    if (stage.values.size() != 1 || !IsFloat(stage.values[0].type())) return;
    known_.clear();
    const std::optional<Mask> mask = MaskOf(stage.values[0]);
    if (!mask) return;
    if (stage.kind == StageKind::kMap) {
      maps_[stage.name()] = {stage.axes, *mask};
    } else if (stage.kind == StageKind::kReduce &&
               mask->outside == stage.combiner.identity[0]) {
      Shorten(stage, mask->kept);
    }
  }

 private:
  struct MaskedMap {
    std::vector<Expr> axes;
    Mask mask;
  };

  std::optional<Mask> MaskOf(Expr e) {
    if (!IsFloat(e.type())) return std::nullopt;
    if (const auto it = known_.find(e); it != known_.end()) return it->second;
    const std::optional<Mask> mask = Derive(e);
    return known_[e] = mask;
  }

  std::optional<Mask> Derive(Expr e) {
    if (e.Is(Op::kRead)) {
      const auto it = maps_.find(e.name());
      if (it == maps_.end() || std::ranges::any_of(e.args(), [](Expr index) {
            return index.node().reads_memory;
          })) {
        return std::nullopt;
      }
      const auto& [axes, mask] = it->second;
      return Mask{Substitute(mask.kept, Zip(axes, e.args())), mask.outside};
    }
    if (e.Is(Op::kSelect)) {
      const Expr lowest = Lowest(e.type());
      if (e.arg(1) != lowest && e.arg(2) != lowest) return std::nullopt;
      Expr kept = e.arg(2) == lowest ? e.arg(0) : Not(e.arg(0));
      if (kept.node().reads_memory) {
        kept = on_indices_ ? on_indices_(kept) : Expr();
      }
      return kept ? std::optional(Mask{kept, lowest}) : std::nullopt;
    }
    for (size_t i = 0; i < e.args().size(); ++i) {
      const std::optional<Mask> mask = MaskOf(e.arg(i));
      if (!mask) continue;
      if (const Expr outside = OutsideAfter(e, i, mask->outside)) {
        return Mask{mask->kept, outside};
      }
    }
    return std::nullopt;
  }

  // Only where no line is masked whole, since a softmax of that is NaN.
  static void Shorten(Stage& stage, Expr kept) {
    if (!kept.Is(Op::kLe) || kept.arg(0).type() != DType::kIndex) return;
    for (DomainAxis& axis : stage.domain) {
      const Expr end = kept.arg(1) - kept.arg(0) + axis.var + 1;
      const auto in_end = [&](Expr var) { return Uses(end, var); };
      if (end.bounds().min >= 1 &&
          std::ranges::none_of(stage.domain, in_end, &DomainAxis::var)) {
        axis.extent = Min(axis.extent, end);
      }
    }
  }

  const std::function<Expr(Expr)>& on_indices_;
  absl::flat_hash_map<std::string, MaskedMap> maps_;
  absl::flat_hash_map<Expr, std::optional<Mask>> known_;
};

}  // namespace

void EndBeforeMaskedTerms(const std::vector<Stage*>& stages,
                          const std::function<Expr(Expr)>& on_indices) {
  Skipper skipper(on_indices);
  for (Stage* stage : stages) skipper.Visit(*stage);
}

}  // namespace kiln
