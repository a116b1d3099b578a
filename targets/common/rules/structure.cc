#include "targets/common/rules/structure.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "ir/index.h"
#include "ir/lower/lane_index.h"
#include "ir/visit.h"

namespace kiln {
namespace {

double CostOf(Expr e) {
  if (e.type() == DType::kIndex ||
      (e.type() == DType::kBool && !e.node().reads_memory))
    return 0;
  const auto is_product = [](Expr x) { return x.Is(Op::kMul); };
  switch (e.op()) {
    case Op::kConstant:
    case Op::kLocal:
    case Op::kRead:
    case Op::kBitcast:
      return 0;
    case Op::kAdd:
    case Op::kSub:
      return IsFloat(e.type()) && std::ranges::any_of(e.args(), is_product) ? 0
                                                                            : 1;
    case Op::kSelect:
      // Guards are peeled away from most of a loop.
      return e.arg(0).node().reads_memory ? 1 : 0;
    case Op::kDiv:
    case Op::kSqrt:
      return 8;
    case Op::kRem:
    case Op::kFloorDiv:
    case Op::kMod:
    case Op::kPow:
      return 40;
    default:
      if (e.op() >= Op::kExp) return 14;
      return 1;
  }
}

// Calls `visit` once for each distinct value in `exprs`, addresses aside.
void VisitValues(const std::vector<Expr>& exprs,
                 absl::FunctionRef<void(Expr)> visit) {
  absl::flat_hash_set<Expr> seen;
  for (const Expr root : exprs) {
    Visit(root, [&](Expr e) {
      if (e.type() != DType::kIndex && seen.insert(e).second) visit(e);
    });
  }
}

bool IsKnown(const Plan& plan, const std::string& tensor) {
  const PlannedStage* producer = plan.Producer(tensor);
  if (producer == nullptr) {
    return std::ranges::any_of(plan.task->inputs, [&](const TaskInput& input) {
      return input.constant && input.tensor.name == tensor;
    });
  }
  const std::vector<Expr> reads = producer->reads();
  return !reads.empty() && !plan.HasOutput(*producer) &&
         std::ranges::all_of(reads,
                             [&](Expr r) { return IsKnown(plan, r.name()); });
}

// The stride of `index` within each aligned run of `lanes` values of `var`.
int64_t StrideInRuns(Expr index, Expr var, int lanes) {
  const Expr lane = Var("lane", Index(lanes));
  const Expr run = Var("run", CeilDiv(var.arg(0), lanes));
  const std::optional<Expr> stride =
      StrideOf(Substitute(index, {{var, run * lanes + lane}}), lane);
  return !stride || stride->node().reads_memory ? kUneven : Bound(*stride);
}

// Stream::pieces.
int PiecesOf(Expr index, Expr var) {
  constexpr int kLanes = 8;
  const Expr lane = Var("lane", Index(kLanes));
  const Expr run = Var("run", CeilDiv(var.arg(0), kLanes));
  index = Substitute(index, {{var, run * kLanes + lane}});
  if (const auto straight = Straighten(index, lane)) {
    return StrideOf(straight->index, lane) == Index(1) ? 1 : 0;
  }
  std::vector<Expr> indices;
  indices.reserve(kLanes);
  for (int i = 0; i < kLanes; ++i) {
    indices.push_back(Substitute(index, {{lane, Index(i)}}));
  }
  const auto runs = static_cast<int>(RunsHolding(indices, kLanes).size());
  return 2 * runs <= kLanes ? runs : 0;
}

Stream StreamOf(const Plan& plan, Expr read, Structure& s) {
  Stream stream = {.tensor = *plan.FindTensor(read.name()),
                   .indices = read.args(),
                   .strides = {},
                   .constant = IsKnown(plan, read.name()),
                   .local = plan.Producer(read.name()) != nullptr &&
                            !plan.IsOutput(read.name())};
  stream.guarded = !IsInRange(read, stream.tensor.shape);
  stream.pieces.resize(s.size());
  const Expr offset = Flatten(read.args(), stream.tensor.shape);
  for (int i = 0; i < s.size(); ++i) {
    const Expr var = s.vars[i];
    // The task's own buffers need not be dense, so each index must be even.
    const std::vector<Expr> parts =
        stream.local ? read.args() : std::vector<Expr>{offset};
    if (std::ranges::all_of(
            parts, [&](Expr e) { return StrideOf(e, var).has_value(); })) {
      const Expr stride = *StrideOf(offset, var);
      stream.strides.push_back(stride.node().reads_memory ? kUneven
                                                          : Bound(stride));
      continue;
    }
    const auto is_even = [&](int lanes) {
      return std::ranges::all_of(parts, [&](Expr e) {
        return StrideInRuns(e, var, lanes) != kUneven;
      });
    };
    int lanes = kLongestRun;
    while (lanes >= 4 && !is_even(lanes)) lanes /= 2;
    const int64_t stride =
        lanes >= 4 ? StrideInRuns(offset, var, lanes) : kUneven;
    if (lanes >= 4) s.runs[i] = std::min(s.runs[i], lanes);
    // It still moves from one run to the next, and 0 would say otherwise.
    stream.strides.push_back(stride == 0 ? 1 : stride);
    if (stride == kUneven) stream.pieces[i] = PiecesOf(offset, var);
  }
  return stream;
}

}  // namespace

bool Stream::IsGather() const {
  return std::ranges::any_of(indices,
                             [](Expr i) { return i.node().reads_memory; });
}

int64_t Structure::CountReads(const std::string& tensor) const {
  return std::ranges::count(
      reads, tensor, [](const Stream& read) { return read.tensor.name; });
}

double OperationCount(const std::vector<Expr>& exprs) {
  double count = 0;
  VisitValues(exprs, [&](Expr e) { count += CostOf(e); });
  return count;
}

bool IsContraction(const Stage& stage) {
  if (stage.kind != StageKind::kReduce) return false;
  std::vector<Expr> operands = Stage{.values = stage.values}.reads();
  std::erase_if(operands, [&](Expr read) {
    return std::ranges::none_of(stage.domain, [&](const DomainAxis& axis) {
      return Uses(read, axis.var);
    });
  });
  if (operands.size() != 2) return false;
  // An operand that some domain axis indexes alone, rather than as a window.
  // An axis that both follow, such as a head, may add its offset.
  const auto slides = [&](Expr axis, Expr index) {
    return Uses(index, axis) &&
           !(Uses(operands[0], axis) && Uses(operands[1], axis));
  };
  const auto is_summed_plainly = [&](Expr read) {
    return std::ranges::any_of(read.args(), [&](Expr index) {
      const auto in_index = [&](Expr var) { return Uses(index, var); };
      return std::ranges::any_of(stage.domain, in_index, &DomainAxis::var) &&
             ((!index.Is(Op::kSum) && !index.Is(Op::kMin) &&
               !index.Is(Op::kMax)) ||
              std::ranges::none_of(
                  stage.axes, [&](Expr axis) { return slides(axis, index); }));
    });
  };
  return std::ranges::any_of(stage.axes, [&](Expr axis) {
    const auto moves = [&](Expr read) { return Uses(read, axis); };
    return std::ranges::any_of(operands, moves) &&
           !std::ranges::all_of(operands, moves) &&
           std::ranges::all_of(operands, is_summed_plainly);
  });
}

std::vector<int> PeriodsOf(const Stage& stage) {
  constexpr int64_t kLongest = 8;
  constexpr int64_t kMostCopies = 64;
  std::vector<int> periods(stage.axes.size() + stage.domain.size());
  int64_t copies = 1;
  for (const Expr choice : Collect(stage.values.front(), Op::kSelect)) {
    const Expr test = choice.arg(0);
    if (stage.kind != StageKind::kMap || !test.Is(Op::kEq) ||
        !test.arg(1).AsInt())
      continue;
    const Expr selector = test.arg(0);
    const bool repeats = selector.Is(Op::kMod) && selector.arg(1).AsInt();
    const auto axis =
        std::ranges::find(stage.axes, repeats ? selector.arg(0) : selector);
    const int64_t period = Bound(selector) + 1;
    if (axis == stage.axes.end() || period > kLongest ||
        copies * period > kMostCopies ||
        periods[axis - stage.axes.begin()] > 0) {
      continue;
    }
    periods[axis - stage.axes.begin()] = static_cast<int>(period);
    copies *= period;
  }
  return periods;
}

Structure Structure::Of(const Plan& plan, const PlannedStage& planned) {
  const Stage& stage = planned.stage;
  Structure s = {
      .name = stage.name(), .kind = stage.kind, .vars = stage.vars()};
  s.axes = static_cast<int>(stage.axes.size());
  for (const Expr var : s.vars) s.extents.push_back(Bound(var.arg(0)));
  s.runs.assign(s.vars.size(), kLongestRun);
  if (stage.kind == StageKind::kScan || stage.kind == StageKind::kSort) {
    s.ordered = stage.along;
    s.associative = IsAssociativeScan(stage);
  }
  const bool reduces =
      stage.kind == StageKind::kReduce && !stage.domain.empty();
  const std::vector<Expr> folded = stage.reads();
  for (const Expr read : planned.reads()) {
    s.reads.push_back(StreamOf(plan, read, s));
    s.reads.back().in_fold = reduces && std::ranges::count(folded, read) > 0;
  }
  for (int i = 0; i < std::ssize(stage.results); ++i) {
    s.stores.push_back(
        StreamOf(plan, Read(stage.results[i], planned.type(i), stage.axes), s));
  }

  std::vector<Expr> inner = stage.values;
  if (!stage.combiner.combine.empty()) {
    std::vector<Expr> totals;
    for (const Expr value : stage.values) {
      totals.push_back(Left(s.totals++, value.type()));
    }
    inner = stage.combiner(totals, stage.values);
  }
  s.in_formula.resize(s.size());
  for (const Expr value : stage.values) {
    const Expr formula = Rewrite(value, [](Expr e) {
      return e.Is(Op::kRead) ? Local("read", e.type()) : e;
    });
    for (int i = 0; i < s.size(); ++i) {
      if (Uses(formula, s.vars[i])) s.in_formula[i] = true;
    }
  }
  s.periods = PeriodsOf(stage);
  std::vector<Expr> copies = inner;
  for (int i = 0; i < s.axes; ++i) {
    if (s.periods[i] == 0) continue;
    const std::vector<Expr> rolled = std::exchange(copies, {});
    for (int turn = 0; turn < s.periods[i]; ++turn) {
      for (const Expr e : Substitute(rolled, {{s.vars[i], Index(turn)}}))
        copies.push_back(e);
    }
  }
  (reduces ? s.fold_ops : s.result_ops) = OperationCount(copies) *
                                          static_cast<double>(inner.size()) /
                                          static_cast<double>(copies.size());
  s.result_ops += OperationCount(planned.finish);
  VisitValues(inner, [&](Expr e) {
    // What is the same along a line, such as a label, fills no lanes.
    if (s.size() > 1 && e.node().var_filter != 0 && !Uses(e, s.vars.back()) &&
        !reduces)
      return;
    const int bytes = IsHalf(e.type()) ? 4 : ByteSize(e.type());
    s.widest_bytes = std::max(s.widest_bytes, bytes);
  });
  s.has_epilogue = !planned.finish.empty();
  for (const DomainAxis& axis : stage.domain) {
    for (int i = 0; i < s.axes; ++i) {
      if (StrideOf(axis.extent, s.vars[i]) == Index(1)) s.diagonal = i;
    }
  }
  s.is_contraction = IsContraction(stage);
  s.is_dot = reduces && IsDotProduct(stage);
  return s;
}

}  // namespace kiln
