#include "targets/common/rules/scenario.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <utility>
#include <vector>

#include "ir/expr.h"
#include "ir/index.h"
#include "ir/sizes.h"
#include "ir/visit.h"
#include "targets/common/rules/cluster.h"
#include "targets/common/rules/footprint.h"
#include "targets/common/rules/structure.h"

namespace kiln {
namespace {

// Enough that a call far above the typical sizes still has tiles and threads.
constexpr double kShareOfBounds = 0.1;

std::vector<Expr> SizesOf(const StageGraph& graph) {
  std::vector<Expr> sizes;
  for (const Structure& stage : graph.stages) {
    for (const Expr var : stage.vars) {
      for (const Expr size : Collect(var, Op::kSize)) {
        if (std::ranges::count(sizes, size) == 0) sizes.push_back(size);
      }
    }
  }
  return sizes;
}

int64_t ExtentAt(Expr extent, const Substitution& sizes) {
  return std::max<int64_t>(Bound(Substitute(extent, sizes)), 1);
}

double Work(const StageGraph& graph, const Substitution& sizes) {
  double work = 0;
  for (const Structure& stage : graph.stages) {
    double points = 1;
    for (const Expr var : stage.vars) {
      points *= static_cast<double>(ExtentAt(var.arg(0), sizes));
    }
    work += points;
  }
  return work;
}

// TypicalSettings, in which a size with no typical values takes a spread.
std::vector<Substitution> LikelySettings(const std::vector<Expr>& sizes) {
  std::vector<Expr> spread = sizes;
  for (Expr& size : spread) {
    SizeRange range = RangeOf(size);
    if (!range.typical.empty()) continue;
    for (const int64_t divisor : {16, 4, 1}) {
      range.typical.push_back(
          std::max(CeilDiv(range.bound, divisor), range.least));
    }
    size = Size(size.name(), range);
  }
  std::vector<Substitution> settings = TypicalSettings(spread);
  for (Substitution& setting : settings) {
    for (size_t i = 0; i < sizes.size(); ++i) setting[i].first = sizes[i];
  }
  return settings;
}

void Shorten(Reach& reach, int64_t extent) {
  if (reach.length() >= extent) reach = Reach::Whole(extent);
}

}  // namespace

std::vector<Scenario> ScenariosOf(const StageGraph& graph) {
  const std::vector<Expr> sizes = SizesOf(graph);
  if (sizes.empty()) return {};
  const std::vector<Substitution> settings = LikelySettings(sizes);
  const double most = Work(graph, {});
  const double share =
      (1 - kShareOfBounds) / static_cast<double>(settings.size());
  std::vector<Scenario> scenarios;
  for (const Substitution& setting : std::views::reverse(settings)) {
    scenarios.push_back({setting, share, most / Work(graph, setting)});
  }
  if (scenarios.front().scale == 1) {
    scenarios.front().share += kShareOfBounds;
  } else {
    scenarios.push_back({{}, kShareOfBounds});
  }
  return scenarios;
}

Structure AtSizes(Structure stage, const Substitution& sizes) {
  Substitution but_in_limits = sizes;
  for (int i = 0; i < stage.size(); ++i) {
    const Expr var = stage.vars[i];
    if (!var.arg(0).AsInt()) stage.extents[i] = ExtentAt(var.arg(0), sizes);
    but_in_limits.emplace_back(var, var);
  }
  for (auto* streams : {&stage.reads, &stage.stores}) {
    for (Stream& stream : *streams) {
      stream.indices = Substitute(stream.indices, but_in_limits);
      for (Expr& extent : stream.tensor.shape) {
        if (!extent.AsInt()) extent = Index(ExtentAt(extent, sizes));
      }
    }
  }
  return stage;
}

StageGraph AtSizes(StageGraph graph, const Substitution& sizes) {
  for (Structure& stage : graph.stages) {
    stage = AtSizes(std::move(stage), sizes);
  }
  return graph;
}

Footprint Within(Footprint tile, const Structure& stage) {
  for (int i = 0; i < stage.size(); ++i) {
    if (!stage.vars[i].arg(0).AsInt()) Shorten(tile[i], stage.extents[i]);
  }
  return tile;
}

Cluster Within(Cluster cluster, const StageGraph& graph,
               const Substitution& sizes) {
  const Member& sink = cluster.members.front();
  for (size_t axis = 0; axis < cluster.counts.size(); ++axis) {
    if (cluster.counts[axis] == 1) continue;
    cluster.counts[axis] =
        CeilDiv(graph.stages[sink.stage].extents[axis], sink.tile[axis].step);
  }
  for (Member& member : cluster.members) {
    member.tile = Within(std::move(member.tile), graph.stages[member.stage]);
  }
  for (auto& [tensor, footprint] : std::views::values(cluster.shared)) {
    for (size_t d = 0; d < footprint.size(); ++d) {
      if (tensor.shape[d].AsInt()) continue;
      tensor.shape[d] = Index(ExtentAt(tensor.shape[d], sizes));
      Shorten(footprint[d], Bound(tensor.shape[d]));
    }
  }
  return cluster;
}

}  // namespace kiln
