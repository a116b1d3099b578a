#include "ir/reference/compare.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ir/reference/evaluate.h"
#include "ir/reference/stages.h"

namespace kiln {
namespace {

using Tensors = std::map<std::string, Array>;

// Of the finite elements.
double RootMeanSquare(const Array& array) {
  long double sum = 0;
  int64_t count = 0;
  for (int64_t i = 0; i < array.size(); ++i) {
    const long double value = array.Real(i);
    if (!std::isfinite(value)) continue;
    sum += value * value;
    ++count;
  }
  return count == 0 ? 0 : static_cast<double>(std::sqrt(sum / count));
}

std::string TypeOf(const Array& array) {
  return absl::StrCat(Name(array.type()), "[",
                      absl::StrJoin(array.shape(), ", "), "]");
}

std::string ElementText(const Array& array, int64_t offset) {
  if (IsFloat(array.type())) return absl::StrFormat("%.9g", array.Real(offset));
  if (IsSigned(array.type())) return absl::StrCat(array.Integer(offset));
  return absl::StrCat(static_cast<uint64_t>(array.Integer(offset)));
}

std::string PositionText(const Array& array, int64_t offset) {
  std::vector<int64_t> position = array.shape();
  for (auto axis = position.rbegin(); axis != position.rend(); ++axis) {
    const int64_t extent = *axis;
    *axis = offset % extent;
    offset /= extent;
  }
  return absl::StrJoin(position, ", ");
}

// How far element `i` of `actual` lies outside the range that `answers` span.
double ErrorAt(const std::vector<Array>& answers, const Array& actual,
               int64_t i) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const bool is_float = IsFloat(actual.type());
  const double value = actual.Real(i);
  double low = kInfinity;
  double high = -kInfinity;
  for (const Array& answer : answers) {
    const double right = answer.Real(i);
    if (is_float ? right == value || (std::isnan(right) && std::isnan(value))
                 : answer.Integer(i) == actual.Integer(i)) {
      return 0;
    }
    if (!std::isfinite(right)) continue;
    low = std::min(low, right);
    high = std::max(high, right);
  }
  if (!std::isfinite(value)) return kInfinity;
  if (low < value && value < high) return 0;
  // Large integers may differ though they are equal as doubles.
  return std::max({low - value, value - high, is_float ? 0.0 : 1.0});
}

// How many elements `answers` disagree on, and by how much at most.
struct Spread {
  int64_t elements = 0;
  double widest = 0;
};

Spread SpreadOf(const std::vector<Array>& answers) {
  Spread spread;
  for (int64_t i = 0; i < answers.front().size(); ++i) {
    double width = 0;
    for (const Array& answer : answers) {
      const double step = std::abs(answer.Real(i) - answers.front().Real(i));
      if (std::isfinite(step)) width = std::max(width, step);
    }
    spread.elements += width > 0 ? 1 : 0;
    spread.widest = std::max(spread.widest, width);
  }
  return spread;
}

// Whether a reduction takes in values that were rounded to integers, as the
// second layer of a quantized network does.
bool SumsRoundedValues(const std::vector<Stage>& stages) {
  std::set<std::string> rounded;
  for (const Stage& stage : stages) {
    const bool inherits = std::ranges::any_of(stage.reads(), [&](Expr read) {
      return rounded.contains(read.name());
    });
    if (inherits && stage.kind == StageKind::kReduce) return true;
    if (inherits || std::ranges::any_of(stage.values, [](Expr value) {
          return !Collect(value, Op::kRound).empty();
        })) {
      rounded.insert(stage.results.begin(), stage.results.end());
    }
  }
  return false;
}

// `answers` starts with the reference; any others differ at near-ties. Up to
// `excused.elements` may lie up to `excused.widest` outside their range.
absl::Status Compare(const std::vector<Array>& answers, const Array& actual,
                     double tolerance, Spread excused = {}) {
  const Array& expected = answers.front();
  if (expected.type() != actual.type() || expected.shape() != actual.shape()) {
    return absl::DataLossError(absl::StrCat("expected ", TypeOf(expected),
                                            ", but got ", TypeOf(actual)));
  }
  const double scale = IsFloat(actual.type()) ? RootMeanSquare(expected) : 0;
  int64_t wrong = 0;
  int64_t worst = 0;
  double worst_error = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double error = ErrorAt(answers, actual, i);
    if (error == 0) continue;
    const double allowed =
        IsFloat(actual.type())
            ? tolerance * (std::abs(expected.Real(i)) + scale)
            : 0;
    if (std::isfinite(error) &&
        (error <= allowed ||
         (error <= allowed + excused.widest && excused.elements-- > 0))) {
      continue;
    }
    ++wrong;
    if (error > worst_error) {
      worst_error = error;
      worst = i;
    }
  }
  if (wrong == 0) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(
      wrong, " of ", expected.size(), " elements differ; at [",
      PositionText(expected, worst), "] expected ",
      ElementText(expected, worst), ", but got ", ElementText(actual, worst)));
}

// A StageHook that moves each computed float a little, one way, wherever
// something is decided by it. Values that are only read, and so carry no
// rounding error, stay: ties among those must be broken as defined.
class Nudge {
 public:
  Nudge(const std::vector<Stage>& stages, double amount) : amount_(amount) {
    std::set<std::string> defined;
    for (const Stage& stage : stages) {
      for (Expr read : stage.reads()) {
        if (!defined.contains(read.name())) exact_.insert(read.name());
      }
      defined.insert(stage.results.begin(), stage.results.end());
      if (stage.kind == StageKind::kMap && !IsComputed(stage.values[0])) {
        exact_.insert(stage.name());
      }
    }
  }

  Stage operator()(const Stage& stage, const Tensors& tensors) const {
    Stage nudged = stage.Map([&](Expr root) {
      return Rewrite(root, [&](Expr e) {
        if (!Decides(e)) return e;
        std::vector<Expr> args = e.args();
        Expr& moved = IsComputed(args.front()) ? args.front() : args.back();
        if (IsComputed(moved)) moved = Moved(moved, ScaleOf(moved, tensors));
        return WithArgs(e, args);
      });
    });
    Substitution lefts;
    for (int i = 0; i < std::ssize(stage.values); ++i) {
      const Expr value = stage.values[i];
      if (IsComputed(value)) {
        const Expr left = Left(i, value.type());
        lefts.emplace_back(left, Moved(left, ScaleOf(value, tensors)));
      }
    }
    for (Expr& e : nudged.combiner.combine) e = InComparisons(e, lefts);
    if (stage.before) nudged.before = InComparisons(stage.before, lefts);
    return nudged;
  }

 private:
  static bool Decides(Expr e) {
    return e.Is(Op::kLt) || e.Is(Op::kLe) || e.Is(Op::kRound) ||
           e.Is(Op::kFloor) || e.Is(Op::kCeil) || e.Is(Op::kTrunc) ||
           (e.Is(Op::kCast) && IsInteger(e.type()));
  }

  static Expr InComparisons(Expr root, const Substitution& substitution) {
    Substitution comparisons;
    Visit(root, [&](Expr e) {
      if (e.Is(Op::kLt) || e.Is(Op::kLe) || e.Is(Op::kEq)) {
        comparisons.emplace_back(e, Substitute(e, substitution));
      }
    });
    return Substitute(root, comparisons);
  }

  static double ScaleOf(Expr e, const Tensors& tensors) {
    return e.Is(Op::kRead) ? RootMeanSquare(tensors.at(e.name())) : 0;
  }

  bool IsComputed(Expr e) const {
    if (!IsFloat(e.type()) || e.Is(Op::kConstant)) return false;
    if (e.Is(Op::kCast) || e.Is(Op::kNeg)) return IsComputed(e.arg(0));
    return !e.Is(Op::kRead) || !exact_.contains(e.name());
  }

  Expr Moved(Expr e, double scale) const {
    const Expr step = (Apply(Op::kAbs, {e}) + scale) * amount_;
    return Select(Lt(Apply(Op::kAbs, {e}), Highest(e.type())), e + step, e);
  }

  double amount_;
  std::set<std::string> exact_;
};

using Evaluate =
    absl::FunctionRef<absl::StatusOr<std::vector<Array>>(const StageHook&)>;

absl::Status Check(Evaluate evaluate, const std::vector<Stage>& stages,
                   const std::vector<std::string>& names,
                   const std::vector<Array>& actual) {
  if (actual.size() != names.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "expected ", names.size(), " results, but got ", actual.size()));
  }
  double tolerance = 0;
  for (const Stage& stage : stages) {
    for (Expr value : stage.values) {
      tolerance = std::max(tolerance, Tolerance(value.type()));
    }
  }
  std::vector<std::vector<Array>> answers(names.size());
  const auto add_answers = [&](const StageHook& hook) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Array> values, evaluate(hook));
    for (size_t i = 0; i < values.size(); ++i) answers[i].push_back(values[i]);
    return absl::OkStatus();
  };
  // Near-ties that go both ways and are then summed with mixed signs can leave
  // the range of the two runs in which all go one way, by about its width.
  const bool mixes = SumsRoundedValues(stages);
  const auto compare = [&] {
    for (size_t i = 0; i < names.size(); ++i) {
      // Wider integers may be positions, where near is no better than far.
      const DType type = actual[i].type();
      const bool is_amount =
          IsFloat(type) || (IsInteger(type) && ByteSize(type) <= 2);
      const absl::Status status =
          Compare(answers[i], actual[i], std::max(tolerance, Tolerance(type)),
                  mixes && is_amount ? SpreadOf(answers[i]) : Spread{});
      if (status.ok()) continue;
      return absl::DataLossError(
          absl::StrCat("`", names[i], "`: ", status.message()));
    }
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(add_answers({}));
  if (compare().ok()) return absl::OkStatus();
  for (const double direction : {-1, 1}) {
    // A nudged index may leave its range; that run then excuses nothing.
    add_answers(Nudge(stages, direction * tolerance / 8)).IgnoreError();
  }
  return compare();
}

}  // namespace

double Tolerance(DType type) {
  switch (type) {
    case DType::kF64:
      return 1e-10;
    case DType::kF32:
      return 1e-4;
    case DType::kF16:
      return 1e-2;
    case DType::kBF16:
      return 4e-2;
    default:
      return 0;
  }
}

absl::Status CompareArrays(const Array& expected, const Array& actual) {
  return Compare({expected}, actual, Tolerance(expected.type()));
}

absl::Status CheckFunction(const Function& function,
                           const std::vector<Array>& inputs,
                           const std::vector<Array>& actual,
                           const Substitution& sizes) {
  std::vector<std::string> names;
  names.reserve(function.outputs.size() + function.updates.size());
  for (const Argument& output : function.outputs) names.push_back(output.name);
  for (const Update& update : function.updates) {
    names.push_back(function.inputs[update.input].name);
  }
  return Check(
      [&](const StageHook& hook) {
        return EvaluateFunction(function, inputs, sizes, hook);
      },
      reference::AllStages(function.nodes), names, actual);
}

absl::Status CheckTask(const Task& task, const std::vector<Array>& inputs,
                       const std::vector<Array>& actual,
                       const Substitution& sizes) {
  std::vector<std::string> names;
  names.reserve(task.outputs.size());
  for (const Tensor& output : task.outputs) {
    names.push_back(WithAliases(task, output.name));
  }
  return Check(
      [&](const StageHook& hook) {
        return EvaluateTask(task, inputs, sizes, hook);
      },
      task.stages, names, actual);
}

}  // namespace kiln
