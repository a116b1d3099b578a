// Rewrites a 3 x 3 convolution as Winograd's F(m x m, 3 x 3): a transform of
// each tile of the input, (m + 2)^2 matrix products, and a transform back.

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/among.h"
#include "ir/index.h"
#include "ir/schedule/steps.h"
#include "ir/schedule/winograd_transform.h"
#include "ir/visit.h"

namespace kiln {
namespace {

constexpr int kTaps = WinogradTransform::kTaps;

constexpr int64_t kMostIntegerChannels =
    WinogradTransform::kExactBelow / (int64_t{kTaps} * kTaps * 255 * 128);

using Exprs = std::vector<Expr>;

// Element (i, j) of `along` applied to the columns and then the rows of a
// square. In that order a row of results needs only one row of partial ones,
// which fits the registers.
Expr Transformed(int size, absl::FunctionRef<Expr(int, int)> element,
                 absl::FunctionRef<Exprs(const Exprs&)> along, Expr i, Expr j) {
  Exprs row;
  for (int s = 0; s < size; ++s) {
    Exprs column;
    for (int r = 0; r < size; ++r) column.push_back(element(r, s));
    row.push_back(Among(i, along(column)));
  }
  return Among(j, along(row));
}

Exprs Join(const std::vector<Exprs>& parts) {
  Exprs all;
  for (const Exprs& part : parts)
    all.insert(all.end(), part.begin(), part.end());
  return all;
}

// A sum of image[..., y + r, x + s, ...] * filter[..., r, s, ...].
struct Convolution {
  Expr image;
  Expr filter;
  Exprs places = {};  // y and x
  Exprs taps = {};    // r and s
  Exprs batch = {};   // the other axes that the image follows
  Exprs groups = {};  // those of them that the filter follows too
  Exprs outputs = {};
  Exprs channels = {};
};

std::optional<Convolution> Match(const Stage& stage, Expr image, Expr filter) {
  Convolution c = {image, filter};
  if (!image.Is(Op::kRead) || !filter.Is(Op::kRead)) return std::nullopt;
  for (const Expr index : image.args()) {
    for (const Expr axis : stage.axes) {
      const Expr tap = index - axis;
      const auto uses = [&](Expr e) { return Uses(e, axis) || Uses(e, tap); };
      if (Uses(index, axis) && tap.Is(Op::kVar) && tap.arg(0) == Index(kTaps) &&
          !Uses(filter, axis) &&
          std::ranges::count(stage.domain, tap, &DomainAxis::var) > 0 &&
          std::ranges::count_if(image.args(), uses) == 1) {
        c.places.push_back(axis);
        c.taps.push_back(tap);
      }
    }
  }
  for (const Expr axis : stage.axes) {
    if (std::ranges::count(c.places, axis) > 0) continue;
    if (!Uses(image, axis) && Uses(filter, axis)) {
      c.outputs.push_back(axis);
      continue;
    }
    c.batch.push_back(axis);
    if (Uses(filter, axis)) c.groups.push_back(axis);
  }
  for (const auto& [var, extent] : stage.domain) {
    if (extent != var.arg(0)) return std::nullopt;
    if (std::ranges::count(c.taps, var) == 0) c.channels.push_back(var);
  }
  return c.places.size() == 2 ? std::optional(c) : std::nullopt;
}

std::optional<Convolution> Match(const Stage& stage) {
  const Expr value = stage.values.front();
  if (IsDotProduct(stage)) {
    const Expr a = value.arg(0).arg(0);
    const Expr b = value.arg(1).arg(0);
    for (const auto& [image, filter] : {std::pair(a, b), std::pair(b, a)}) {
      if (ByteSize(image.type()) != 1 || filter.type() != DType::kI8) continue;
      if (auto found = Match(stage, image, filter)) return found;
    }
  }
  if (stage.kind != StageKind::kReduce || !value.Is(Op::kMul) ||
      !IsFloat(value.type()) ||
      stage.combiner != Combiner::Of(Op::kAdd, value.type())) {
    return std::nullopt;
  }
  const auto found = Match(stage, value.arg(0), value.arg(1));
  return found ? found : Match(stage, value.arg(1), value.arg(0));
}

// `stage` with its variables called i0, i1... and r0, r1...
Stage Renumbered(Stage stage) {
  Substitution names;
  const auto rename = [&](Expr& var, const char* prefix, size_t i) {
    const Expr old =
        std::exchange(var, Var(absl::StrCat(prefix, i), var.arg(0)));
    names.emplace_back(old, var);
  };
  for (size_t i = 0; i < stage.axes.size(); ++i) rename(stage.axes[i], "i", i);
  for (size_t i = 0; i < stage.domain.size(); ++i) {
    rename(stage.domain[i].var, "r", i);
  }
  return stage.Map([&](Expr e) { return Substitute(e, names); });
}

Stage MapOf(const std::string& name, Exprs axes, Expr value) {
  return Renumbered(
      {.results = {name}, .axes = std::move(axes), .values = {value}});
}

Stage SumOf(const std::string& name, Exprs axes, const Exprs& over,
            Expr value) {
  Stage stage = {.kind = StageKind::kReduce,
                 .results = {name},
                 .axes = std::move(axes),
                 .values = {value},
                 .combiner = Combiner::Of(Op::kAdd, value.type())};
  for (const Expr var : over) stage.domain.push_back({var, var.arg(0)});
  return Renumbered(std::move(stage));
}

// Sums of squares, which are finite only if every element is, and is far from
// overflowing. There are several, so that threads can share the work.
Stage Squares(const std::string& name, const Tensor& tensor) {
  Exprs all;
  Exprs axes;
  Exprs over;
  for (const Expr extent : tensor.shape) {
    all.push_back(Var(absl::StrCat("d", all.size()), extent));
    const bool outer =
        over.empty() && Bound(Product(Stage{.axes = axes}.shape())) < 4;
    (outer && std::ssize(all) < tensor.rank() ? axes : over)
        .push_back(all.back());
  }
  return SumOf(name, axes, over, tensor.At(all) * tensor.At(all));
}

// The tensor that the map `name` merely pads or copies, else `name` itself.
Tensor Unpadded(const Plan& plan, const std::string& name) {
  if (const PlannedStage* stage = plan.Producer(name);
      stage != nullptr && stage->stage.kind == StageKind::kMap) {
    Expr value = stage->stage.values.front();
    if (value.Is(Op::kSelect) && value.arg(2) == Like(value, 0))
      value = value.arg(1);
    if (value.Is(Op::kRead) && stage->name() == name) {
      return *plan.FindTensor(value.name());
    }
  }
  return *plan.FindTensor(name);
}

}  // namespace

absl::Status WinogradStep(const StepCall& call) {
  PlannedStage& planned = call.StageAt(0);
  const int64_t m = call.Number(1);
  const std::optional<Convolution> match = Match(planned.stage);
  if (call.plan.gpu) return call.Refuse("it is for CPUs only");
  if (m != 2 && m != 4) return call.Refuse("tiles are 2 or 4 wide");
  if (!match || !planned.finish.empty()) {
    return call.Refuse("`", planned.name(),
                       "` is not a 3 x 3 convolution of stride 1, of floats or "
                       "of 8-bit integers with an i8 filter");
  }
  ABSL_RETURN_IF_ERROR(call.RequirePlainLoops(planned));
  const Convolution& c = *match;
  const DType sum_type = planned.stage.values.front().type();
  const bool floats = IsFloat(sum_type);
  const std::vector<std::string>& names = call.step.results;
  if (floats != (names.size() == 5)) {
    return call.Refuse("it gives 5 names for floats, and 4 for integers");
  }
  if (!floats && Bound(Product(Stage{.axes = c.channels}.shape())) >
                     kMostIntegerChannels) {
    return call.Refuse("its sums are exact only for up to ",
                       kMostIntegerChannels, " channels");
  }
  const std::unique_ptr<WinogradTransform> transform =
      floats ? WinogradTransform::ForFloats(m)
             : WinogradTransform::ForIntegers(m);
  const int n = static_cast<int>(m) + kTaps - 1;
  const DType type = floats ? sum_type : DType::kI16;
  const std::array types = {c.image.type(), type, type, sum_type};
  const auto at = [&](size_t name, const std::vector<Exprs>& parts) {
    return Read(names[name], types[name], Join(parts));
  };

  const Exprs point = {Var("a", Index(n)), Var("b", Index(n))};
  Exprs tile;
  Exprs pixel;
  Expr inside = Bool(true);
  for (const Expr place : c.places) {
    const Expr tiles = CeilDiv(place.arg(0), m);
    tile.push_back(Var("tile_" + place.name(), tiles));
    pixel.push_back(Var("pixel_" + place.name(), tiles * m + (kTaps - 1)));
    inside = And(inside, Lt(pixel.back(), place.arg(0) + (kTaps - 1)));
  }
  const Expr source = Substitute(
      c.image,
      Zip(Join({c.places, c.taps}), Join({pixel, {Index(0), Index(0)}})));
  std::vector<Stage> stages = {
      MapOf(names[0], Join({c.batch, pixel, c.channels}),
            Select(inside, source, Like(source, 0))),
      MapOf(names[1], Join({point, c.batch, tile, c.channels}),
            Transformed(
                n,
                [&](int r, int s) {
                  return Cast(type, at(0, {c.batch,
                                           {tile[0] * m + r, tile[1] * m + s},
                                           c.channels}));
                },
                [&](const Exprs& d) { return transform->Input(d); }, point[0],
                point[1]))};

  // The filter, transformed along one of its axes and then the other.
  const std::string half = names[2] + ".rows";
  const auto weigh = [&](int axis, Expr element) {
    Expr sum;
    for (int t = 0; t < kTaps; ++t) {
      Exprs weights;
      for (const double weight : transform->Filter(t)) {
        weights.push_back(Constant(type, weight));
      }
      const Expr term = Among(point[axis], weights) *
                        Substitute(element, {{c.taps[axis], Index(t)}});
      sum = sum ? sum + term : term;
    }
    return sum;
  };
  const Exprs half_axes =
      Join({{point[0], c.taps[1]}, c.groups, c.channels, c.outputs});
  const Exprs filter_axes = Join({point, c.groups, c.channels, c.outputs});
  stages.push_back(MapOf(half, half_axes, weigh(0, Cast(type, c.filter))));
  stages.push_back(
      MapOf(names[2], filter_axes, weigh(1, Read(half, type, half_axes))));
  stages.push_back(
      SumOf(names[3], Join({point, c.batch, tile, c.outputs}), c.channels,
            Cast(sum_type, at(1, {point, c.batch, tile, c.channels})) *
                Cast(sum_type, at(2, {filter_axes}))));
  if (floats) {
    stages.push_back(Squares(names[4], Unpadded(call.plan, c.image.name())));
    stages.push_back(
        Squares(names[2] + ".squares", *call.plan.FindTensor(c.filter.name())));
    call.plan.must_be_finite.push_back(names[4]);
    call.plan.must_be_finite.push_back(stages.back().name());
  }

  const Exprs home = {FloorDiv(c.places[0], m), FloorDiv(c.places[1], m)};
  const std::string name = planned.name();
  const size_t rank = planned.stage.axes.size();
  planned.stage = {
      .results = {name},
      .axes = planned.stage.axes,
      .values = {transform->Unscale(Transformed(
          n,
          [&](int a, int b) {
            return at(3, {{Index(a), Index(b)}, c.batch, home, c.outputs});
          },
          [&](const Exprs& d) { return transform->Output(d); },
          Mod(c.places[0], m), Mod(c.places[1], m)))}};
  planned.loops.erase(planned.loops.begin() + static_cast<int>(rank),
                      planned.loops.end());
  planned.order.resize(rank);
  planned.scheduled = false;
  for (Stage& stage : stages)
    call.Insert(std::move(stage), *call.plan.Producer(name));
  return absl::OkStatus();
}

}  // namespace kiln
