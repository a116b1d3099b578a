#include "targets/cuda/rules/chain.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "ir/index.h"
#include "ir/visit.h"
#include "targets/cuda/rules/chunks.h"

namespace kiln::cuda {
namespace {

using Kind = Part::Kind;

// A warp has at least two sets of eight rows, and a row four pairs of columns.
constexpr int64_t kFewestRows = 9;
constexpr int64_t kFewestColumns = 7;

int PositionOf(const Structure& stage, Expr var) {
  return static_cast<int>(std::ranges::find(stage.vars, var) -
                          stage.vars.begin());
}

bool ReadUses(const Stream& read, Expr var) {
  return std::ranges::any_of(read.indices,
                             [&](Expr i) { return Uses(i, var); });
}

// Gives a map two axes for each that it reads through a reshape.
Lengths SplitRuns(Structure& map) {
  Lengths runs(map.axes, 1);
  for (int axis = map.axes; map.kind == StageKind::kMap && axis-- > 0;) {
    const Expr var = map.vars[axis];
    for (const Stream& read : map.reads) {
      for (const Expr i : read.indices) {
        if (read.local && i.Is(Op::kMod) && i.arg(0) == var) {
          runs[axis] = i.arg(1).AsInt().value_or(1);
        }
      }
    }
    const int64_t run = runs[axis];
    if (run == 1) continue;
    const Expr outer = Var(var.name() + ".outer", CeilDiv(var.arg(0), run));
    const Expr inner = Var(var.name() + ".inner", Index(run));
    for (Stream& read : map.reads) {
      read.indices = Substitute(read.indices, {{var, outer * run + inner}});
    }
    map.vars[axis] = inner;
    map.vars.insert(map.vars.begin() + axis, outer);
    map.extents[axis] = run;
    map.extents.insert(map.extents.begin() + axis, Bound(outer) + 1);
    ++map.axes;
  }
  return runs;
}

class Finder {
 public:
  Finder(const Plan& plan, const StageGraph& graph,
         const std::vector<bool>& open)
      : plan_(plan), graph_(graph), open_(open) {}

  // `last` has parts for its axes.
  std::optional<Chain> From(Link last) && {
    if (!Add(std::move(last))) return std::nullopt;
    for (int i = chain_.links[0].index; i-- > 0;) {
      if (std::optional<std::vector<Part>> parts = WantedOf(i)) {
        Add({i, graph_.stages[i], *std::move(parts)});
      }
    }
    const auto reduces = [](const Link& link) {
      return link.stage.size() > link.stage.axes;
    };
    // A batch that some links lack would have each tile repeat them.
    if (std::ranges::none_of(chain_.links, &Link::IsProduct) ||
        std::ranges::count_if(chain_.links, reduces) < 2 ||
        chain_.links.back().Batches() < chain_.links.front().Batches()) {
      return std::nullopt;
    }
    return std::move(chain_);
  }

 private:
  // What `index`, in a read by `reader`, makes of the axis that it indexes.
  static std::optional<Part> PartOf(const Link& reader, Expr index) {
    const Structure& stage = reader.stage;
    if (index.Is(Op::kVar)) {
      Part part = reader.parts[PositionOf(stage, index)];
      if (part.kind == Kind::kDepth) part.kind = Kind::kColumn;
      return part;
    }
    if (reader.Find(Kind::kChunk) == 0 && index == PositionInRow(stage)) {
      return Part{Kind::kColumn, -1, stage.extents.back(), true};
    }
    const int column = reader.Find(Kind::kColumn);
    if (column >= 0 && reader.parts[column].chunked &&
        index == FloorDiv(stage.vars[column], reader.parts[column].length)) {
      return Part{Kind::kChunk};
    }
    return std::nullopt;
  }

  // The parts of the axes of stage `i`, if all its readers are links and agree.
  std::optional<std::vector<Part>> WantedOf(int i) const {
    const Structure& stage = graph_.stages[i];
    if (!open_[i] || graph_.is_output[i] || graph_.stays_whole[i])
      return std::nullopt;
    std::optional<std::vector<Part>> wanted;
    for (const int index : graph_.readers[i]) {
      const auto reader = std::ranges::find(chain_.links, index, &Link::index);
      if (reader == chain_.links.end()) return std::nullopt;
      for (const Stream& read : reader->stage.reads) {
        if (plan_.Producer(read.tensor.name) != plan_.Producer(stage.name)) {
          continue;
        }
        std::vector<Part> parts(stage.axes);
        for (int axis = 0; axis < stage.axes; ++axis) {
          if (stage.extents[axis] == 1) continue;
          const std::optional<Part> part = PartOf(*reader, read.indices[axis]);
          // A longer reader pads the stage, which chains leave to others.
          const Expr at = read.indices[axis];
          if (!part ||
              (at.Is(Op::kVar) && at.arg(0) != stage.vars[axis].arg(0))) {
            return std::nullopt;
          }
          parts[axis] = *part;
        }
        if (wanted.value_or(parts) != parts) return std::nullopt;
        wanted = std::move(parts);
      }
    }
    return wanted;
  }

  bool IsProduct(const Link& link) const {
    const Structure& stage = link.stage;

    // Only a plain product's operands can be told apart within one tensor.
    return std::ranges::count(stage.reads, true, &Stream::in_fold) == 2 &&
           (stage.reads[0].tensor.name != stage.reads[1].tensor.name ||
            plan_.Producer(stage.name)->stage.values[0].Is(Op::kMul)) &&
           std::ranges::all_of(stage.reads, [&](const Stream& read) {
             return !read.in_fold ||
                    (link.Moves(read, Kind::kRow) !=
                         link.Moves(read, Kind::kColumn) &&
                     ReadUses(read, stage.vars.back()) && !read.IsGather());
           });
  }

  // Gives the stage's domain its part, and adds it if it fits a chain.
  bool Add(Link link) {
    const Structure& stage = link.stage;
    const auto count = [&](Kind kind) {
      return std::ranges::count(link.parts, kind, &Part::kind);
    };
    if ((stage.kind != StageKind::kMap && stage.kind != StageKind::kReduce) ||
        graph_.keeps_its_loops[link.index] || stage.size() > stage.axes + 1 ||
        count(Kind::kRow) != 1 || count(Kind::kColumn) > 1) {
      return false;
    }
    if (stage.size() > stage.axes) {
      const Expr extent = plan_.Producer(stage.name)->stage.domain[0].extent;
      if (extent.node().reads_memory) return false;
      Part part = {Kind::kColumn, -1, stage.extents.back()};
      if (GathersChunks(graph_, stage) && !stage.has_epilogue) {
        part = {Kind::kChunk};
      } else if (count(Kind::kColumn) == 1) {
        if (!IsProduct(link)) return false;
        part.kind = Kind::kDepth;
      }
      link.parts.push_back(part);
    }
    const int column = link.Find(Kind::kColumn);
    if (column >= 0 && link.parts[column].length < kFewestColumns) return false;
    chain_.links.push_back(std::move(link));
    return true;
  }

  const Plan& plan_;
  const StageGraph& graph_;
  const std::vector<bool>& open_;
  Chain chain_;
};

}  // namespace

int Link::Find(Part::Kind kind) const {
  const auto it = std::ranges::find(parts, kind, &Part::kind);
  return it == parts.end() ? -1 : static_cast<int>(it - parts.begin());
}

int64_t Link::Batches() const {
  int64_t count = 1;
  for (int axis = 0; axis < stage.axes; ++axis) {
    if (parts[axis].kind == Kind::kBatch) count *= stage.extents[axis];
  }
  return count;
}

int64_t Link::Width() const {
  const int column = Find(Kind::kColumn);
  return column < 0 ? 1 : 2 * CeilDiv(parts[column].length, 8);
}

bool Link::Moves(const Stream& stream, Part::Kind kind) const {
  return Find(kind) >= 0 && ReadUses(stream, stage.vars[Find(kind)]);
}

bool Link::IsPerChunk() const {
  return (Find(Kind::kChunk) >= 0 && !IsTotal()) ||
         std::ranges::any_of(parts, &Part::chunked);
}

const Link* Chain::Producer(const std::string& tensor) const {
  for (const Link& link : links) {
    for (const Stream& store : link.stage.stores) {
      if (store.tensor.name == tensor) return &link;
    }
  }
  return nullptr;
}

std::vector<Chain> FindChains(const Plan& plan, const StageGraph& graph,
                              const std::vector<bool>& open, int sink) {
  Structure stage = graph.stages[sink];
  const Lengths runs = SplitRuns(stage);
  std::vector<Chain> chains;
  for (int row = 0; row < stage.axes; ++row) {
    if (stage.extents[row] < kFewestRows) continue;
    // The rows themselves stand for having no columns.
    for (int column = 0; column < stage.axes; ++column) {
      Link last = {sink, stage, {}};
      for (int axis = 0; axis < stage.axes; ++axis) {
        last.parts.push_back({Kind::kBatch, axis});
      }
      last.parts[column] = {Kind::kColumn, -1, stage.extents[column]};
      last.parts[row] = {Kind::kRow};
      if (auto chain = Finder(plan, graph, open).From(std::move(last))) {
        chain->runs = runs;
        chains.push_back(*std::move(chain));
      }
    }
  }
  return chains;
}

}  // namespace kiln::cuda
