#include "targets/cpu/rules/write_tiling.h"

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "targets/common/rules/tile_loops.h"
#include "targets/cpu/rules/write_loops.h"

namespace kiln::cpu {
namespace {

using Names = std::vector<std::string>;
using Role = Member::Role;

constexpr size_t kMostLoopChoices = 16;

// A member, on its way to being written.
struct Part {
  const Member* member = nullptr;
  Structure stage;
  Footprint tile;
  Names loops = {};
  LoopChoice choice = {};
  const Part* leader = nullptr;  // whose innermost loop it shares
};

class TilingWriter {
 public:
  TilingWriter(const StageGraph& graph, const Machine& machine,
               const Tiling& tiling, ScheduleWriter& writer)
      : graph_(graph), machine_(machine), tiling_(tiling), writer_(writer) {}

  void Write() {
    for (const Member& member : tiling_.cluster.members) {
      parts_.push_back(
          {&member, graph_.stages[member.stage], tiling_.SteadyTile(member)});
      if (member.role == Role::kChunked) Chunk(parts_.back());
    }
    for (Part& part : parts_) ChooseLoops(part);
    Part& costliest = *std::ranges::max_element(
        parts_, {}, [](const Part& part) { return part.choice.cycles; });
    // Stages that walk the same points may share even their innermost loop.
    if (parts_.size() > 1 && writer_.Decide(kBundles, true)) Bundle();

    Names tile_loops;
    for (Part& part : parts_) {
      part.loops = writer_.LoopsOf(part.stage.name);
      tile_loops.push_back(
          part.member->role == Role::kAttached ? "" : CutTiles(part));
    }
    const std::string& around = tile_loops.front();
    if (tiling_.parallel) writer_.Add("parallel", {outermost_});
    for (const Part& part : parts_) {
      if (part.stage.kind == StageKind::kScatter) {
        WriteScatter(part);
      } else {
        WriteLoops(RequestOf(part), part.choice, part.loops, around, writer_);
      }
    }
    for (size_t i = 0; i < parts_.size(); ++i)
      Place(parts_[i], tile_loops[i], around);
    for (const Part& part : parts_) {
      if (part.member->role == Role::kChunked) WriteTotal(part);
    }
    if (parts_.size() > 1) PrefetchRows(costliest);
  }

 private:
  LoopRequest RequestOf(const Part& part) const {
    return {part.stage, part.tile, machine_, tiling_.sliding};
  }

  void ChooseLoops(Part& part) {
    const std::vector<LoopChoice> choices =
        TypicalChoices(RequestOf(part), graph_);
    std::vector<double> costs;
    for (size_t i = 0; i < std::min(choices.size(), kMostLoopChoices); ++i) {
      costs.push_back(choices[i].cycles *
                      static_cast<double>(tiling_.cluster.tiles()));
    }
    const Structure& s = part.stage;
    LoopChoice& choice = part.choice =
        choices[writer_.Pick("loops of " + s.name, std::move(costs))];
    if (!s.is_contraction || choice.vector < 0 || choice.vector >= s.axes ||
        choice.dot >= 0) {
      return;
    }
    for (int i = 0; i < std::ssize(s.reads); ++i) {
      const Stream& read = s.reads[i];
      if (!read.constant && CanPack(s, read, choice.vector) &&
          writer_.Decide("packing of " + read.tensor.name + " for " + s.name,
                         false) &&
          std::erase(choice.packed, i) == 0) {
        choice.packed.push_back(i);
      }
    }
  }

  Structure StructureOf(const std::string& stage) const {
    return Structure::Of(writer_.plan(), *writer_.plan().Producer(stage));
  }

  // Replaces a reduction over the tiled axis by its partial results.
  void Chunk(Part& part) {
    const auto cut =
        std::find_if(part.tile.begin() + part.stage.axes, part.tile.end(),
                     [](const Reach& r) { return r.source >= 0; });
    const std::string partial = writer_.Fresh("partial");
    const int64_t strip = cut->source == tiling_.sliding ? tiling_.strip : 1;
    writer_.Add("rfactor",
                {writer_.LoopsOf(part.stage.name)[cut - part.tile.begin()],
                 cut->step * strip},
                {partial});
    const Reach chunks = {cut->source, 1, 0, 0};
    if (strip == 1) *cut = Reach::Whole(cut->step);
    part.tile.insert(part.tile.begin(), chunks);
    part.stage = StructureOf(partial);
  }

  void WriteTotal(const Part& part) {
    const Structure total = StructureOf(graph_.stages[part.member->stage].name);
    const Footprint whole = WholeFootprint(total);
    const LoopRequest request = {total, whole, machine_};
    WriteLoops(request, TypicalChoices(request, graph_).front(),
               writer_.LoopsOf(total.name), "", writer_);
  }

  // Gives a stage at root its loops over tiles, and returns the innermost.
  std::string CutTiles(Part& part) {
    Names outer = SplitIntoTiles(writer_, part.stage, part.tile,
                                 tiling_.sizes.size(), part.loops);
    std::string sliding;
    // The chunks of a reduction are whole strips, whose tiles add to them in
    // turn.
    for (int i = part.stage.axes; i < part.stage.size(); ++i) {
      if (part.tile[i].source < 0) continue;
      auto [tiles, within] = writer_.Split(part.loops[i], part.stage.extents[i],
                                           part.tile[i].step);
      sliding = std::move(tiles);
      part.loops[i] = std::move(within);
    }
    if (const int axis = tiling_.sliding; axis >= 0 && sliding.empty()) {
      auto [strips, within] = writer_.Split(
          outer[axis], tiling_.cluster.counts[axis], tiling_.strip);
      outer[axis] = std::move(strips);
      sliding = std::move(within);
    }
    writer_.Reorder(Join({outer, {sliding}, part.loops}));
    const std::string fused = writer_.Fuse(outer);
    if (&part == &parts_.front()) outermost_ = fused;
    return sliding.empty() ? fused : sliding;
  }

  // A scatter fills its results as a map would, and then updates them.
  void WriteScatter(const Part& part) {
    constexpr double kFewestSharedUpdates = 8192;
    const Structure& s = part.stage;
    // The step is refused where two turns could update one element.
    if (s.axes > 1 && s.size() > s.axes + 1 &&
        Elements({part.tile.begin() + s.axes, part.tile.end()}) >=
            kFewestSharedUpdates &&
        writer_.Add("parallel", {part.loops[s.axes]})) {
      writer_.Add("parallel", {part.loops[0]});
    }
    for (const int last : {s.axes - 1, s.size() - 1}) {
      if (last < 0 || s.extents[last] < 4) continue;
      writer_.Add("vectorize",
                  {writer_
                       .Split(part.loops[last], s.extents[last],
                              machine_.vector_bytes / s.widest_bytes)
                       .inner});
      if (s.size() == s.axes) break;
    }
  }

  static bool RunsAlongItsLastVariable(const Part& part) {
    const LoopChoice& choice = part.choice;
    return choice.vector == part.stage.size() - 1 && choice.rows.empty() &&
           choice.vectors == 1 && part.stage.ordered < 0 &&
           part.stage.diagonal < 0 &&
           std::ranges::count(part.stage.periods, 0) == part.stage.size() &&
           part.stage.size() <= part.stage.axes + 1;
  }

  // Whether `part` can run in the same loops as the later `other`, and whether
  // either would then spare the other a load.
  struct Fit {
    bool possible = false;
    bool useful = false;
  };
  Fit FitOf(const Part& part, const Part& other) const {
    const bool attached = part.member->role == Role::kAttached;
    if (attached != (other.member->role == Role::kAttached) ||
        part.member->role == Role::kChunked ||
        other.member->role == Role::kChunked ||
        part.member->tile != other.member->tile ||
        part.choice.merged != other.choice.merged) {
      return {};
    }
    // A long formula needs every register for itself.
    if (std::max(part.stage.result_ops, other.stage.result_ops) >= kLongChain &&
        part.stage.kind != other.stage.kind &&
        machine_.vector_registers <= 16) {
      return {};
    }
    Fit fit = {.possible = true};
    for (const Stream& read : other.stage.reads) {
      const auto is_same = [&](const Stream& s) {
        return s.tensor.name == read.tensor.name;
      };
      const bool moves = read.Uses(other.choice.vector);
      fit.useful |= moves && std::ranges::any_of(part.stage.reads, is_same);
      if (std::ranges::none_of(part.stage.stores, is_same)) continue;
      fit.useful = true;
      fit.possible &=
          part.stage.kind == StageKind::kMap &&
          read.indices == Read("", DType::kF32, other.stage.vars).args();
    }
    for (const Part& between : parts_) {
      const int stage = between.member->stage;
      fit.possible &= (between.leader ? between.leader : &between) ==
                          (other.leader ? other.leader : &other) ||
                      !graph_.Feeds(part.member->stage, stage) ||
                      !graph_.Feeds(stage, other.member->stage);
    }
    return fit;
  }

  void Bundle() {
    std::vector<Part*> latest_first;
    for (Part& part : parts_) {
      if (RunsAlongItsLastVariable(part)) latest_first.push_back(&part);
    }
    // The tiled stage leads its bundle, since the others already follow it.
    std::ranges::stable_sort(latest_first, {}, [&](const Part* part) {
      return -part->member->stage;
    });
    for (size_t i = 0; i < latest_first.size(); ++i) {
      Part& part = *latest_first[i];
      for (size_t j = 0; j < i && !part.leader && &part != &parts_.front();
           ++j) {
        Part& leader = *latest_first[j];
        Fit all = {.possible = leader.leader == nullptr};
        for (size_t k = j; k < i && all.possible; ++k) {
          if (k != j && latest_first[k]->leader != &leader) continue;
          const Fit fit = FitOf(part, *latest_first[k]);
          all = {fit.possible, all.useful || fit.useful};
        }
        if (!all.possible || !all.useful) continue;
        part.leader = &leader;
        // Several stages at once leave fewer registers for wide vectors.
        if (leader.stage.kind == StageKind::kMap) {
          leader.choice.lanes =
              std::min(leader.choice.lanes, part.choice.lanes);
        }
      }
    }
    for (Part& part : parts_) {
      if (part.leader) part.choice = part.leader->choice;
    }
  }

  // The first pass over a row would wait for memory while later ones compute,
  // so the longest of them fetches the rows of the next tile.
  void PrefetchRows(const Part& part) {
    const Structure& s = part.stage;
    const int v = part.choice.vector;
    if (s.kind != StageKind::kMap || v < 1 || s.result_ops < kLongChain ||
        part.tile[v].source >= 0 || part.choice.merged > 0)
      return;
    std::set<std::string> fetched;
    for (const Stream& read : s.reads) {
      if (!read.local && read.strides[v] == 1 &&
          read.strides[v - 1] == s.extents[v] &&
          read.tensor.MaxBytes() > machine_.l2_bytes / 2 &&
          fetched.insert(read.tensor.name).second) {
        writer_.Add("prefetch", {part.loops[v - 1], read.tensor.name,
                                 part.tile[v - 1].length()});
      }
    }
  }

  void Place(const Part& part, const std::string& own,
             const std::string& around) {
    const std::string& name = part.stage.name;
    if (part.member->role == Role::kAttached) {
      writer_.Add("compute_at", {name, around});
      if (tiling_.Slides(*part.member) && outermost_ != around) {
        writer_.Add("store_at", {name, outermost_});
      }
    } else if (!writer_.plan().Producer(name)->scheduled) {
      writer_.Add("root", {name});
    }
    if (part.leader) {
      writer_.Add("compute_with",
                  {writer_.LoopsOf(name).back(),
                   writer_.LoopsOf(part.leader->stage.name).back()});
    } else if (&part != &parts_.front()) {
      writer_.Add("compute_with", {own, around});
    }
  }

  const StageGraph& graph_;
  const Machine& machine_;
  const Tiling& tiling_;
  ScheduleWriter& writer_;
  std::vector<Part> parts_;
  std::string outermost_;  // the tiled stage's loop over tiles or strips
};

}  // namespace

void WriteTiling(const StageGraph& graph, const Machine& machine,
                 const Tiling& tiling, ScheduleWriter& writer) {
  TilingWriter(graph, machine, tiling, writer).Write();
}

}  // namespace kiln::cpu
