#include "ir/lower/bounds.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/lower/box_code.h"
#include "ir/lower/live.h"
#include "ir/lower/slide.h"
#include "ir/visit.h"

namespace kiln {
namespace {

constexpr int64_t kMostRegisterBytes = 8192;
constexpr int64_t kMostLanes = 256;
constexpr int64_t kMostUnrolled = 4096;

Box WholeBox(const Stage& stage) {
  Box box;
  for (const Expr extent : stage.shape()) box.push_back({Index(0), extent - 1});
  return box;
}

// Adds to `box` what `reader` needs of `tensors` while the loops inside its
// first `levels` run; and, for shared memory, over all threads.
void AddDemand(const Nest& reader, const std::vector<std::string>& tensors,
               size_t levels, bool all_threads, std::optional<Box>& box) {
  const std::vector<VarSpan> spans = reader.Spans([&](size_t level) {
    return level >= levels ||
           (all_threads && IsThread(reader.path[level].kind));
  });
  for (const Expr read : reader.planned->reads()) {
    if (std::ranges::count(tensors, read.name()) == 0) continue;
    Box needed;
    for (const Expr index : read.args()) needed.push_back(SpanOf(index, spans));
    for (size_t i = 0; box && i < needed.size(); ++i) {
      needed[i] = {Min(needed[i].min, (*box)[i].min),
                   Max(needed[i].max, (*box)[i].max)};
    }
    box = std::move(needed);
  }
}

// Whether `reader` needs `producer` before or after the loops over its domain.
bool ReadsAroundFold(const PlannedStage& reader, const Stage& producer) {
  const Stage around = {.domain = reader.stage.domain, .values = reader.finish};
  return std::ranges::any_of(around.reads(), [&](Expr read) {
    return std::ranges::count(producer.results, read.name()) > 0;
  });
}

class Inference {
 public:
  Inference(const Plan& plan, const LiveParts& live, bool shorten)
      : plan_(plan), live_(live), shorten_(shorten) {}

  absl::StatusOr<Bounds> Run(const std::set<std::string>& constants) && {
    for (const TaskInput& input : plan_.task->inputs) {
      storage_[input.tensor.name] =
          Storage::Dense(*plan_.FindTensor(input.tensor.name));
    }
    for (size_t i = plan_.stages.size(); i-- > 0;) {
      const PlannedStage& stage = plan_.stages[i];
      if (constants.contains(stage.name())) {
        Store(stage, WindowOf(WholeBox(stage.stage)), Memory::kGlobal,
              /*stagger=*/false);
      } else {
        ABSL_RETURN_IF_ERROR(stage.compute_at ? PlaceInLoop(stage)
                                              : PlaceAtRoot(stage));
        ABSL_RETURN_IF_ERROR(CheckTile(stages_.front().nest));
      }
    }
    for (const BoundStage& stage : stages_) {
      ABSL_RETURN_IF_ERROR(CheckSharedLoops(stage.nest));
    }
    for (const BoundStage& stage : stages_) {
      ABSL_RETURN_IF_ERROR(CheckReadersInOwnLoops(stage.nest));
    }
    return Bounds{{stages_.begin(), stages_.end()}, std::move(storage_)};
  }

 private:
  template <typename... Parts>
  absl::Status Refuse(const Step& step, const Parts&... reason) const {
    return plan_.Refuse(step, absl::StrCat(reason...));
  }

  std::vector<const Nest*> Readers(const PlannedStage& stage) const {
    std::vector<const Nest*> readers;
    for (const BoundStage& other : stages_) {
      if (other.nest.planned > &stage && other.nest.planned->Reads(stage)) {
        readers.push_back(&other.nest);
      }
    }
    return readers;
  }

  // With `steady`, a reader that slides needs all of its steady rows.
  Box Demand(const PlannedStage& stage, size_t levels, bool all_threads,
             bool steady = false) const {
    std::optional<Box> box;
    for (const Nest* reader : Readers(stage)) {
      if (const auto it = steady_.find(reader->planned);
          steady && it != steady_.end()) {
        reader = &it->second;
      }
      AddDemand(*reader, stage.stage.results, levels, all_threads, box);
    }
    if (stage.stage.kind == StageKind::kScan) {
      (*box)[stage.stage.along].min = Index(0);
    }
    const Box whole = WholeBox(stage.stage);
    for (size_t i = 0; i < whole.size(); ++i) {
      if (Length((*box)[i]) > Length(whole[i])) (*box)[i] = whole[i];
    }
    return *box;
  }

  static Window WindowOf(const Box& box) {
    Window window;
    for (const Span& span : box) {
      window.first.push_back(span.min);
      window.extent.push_back(Length(span));
    }
    return window;
  }

  static Region RegionOf(const PlannedStage& stage, const Box& box) {
    Region region;
    const std::vector<Expr> shape = stage.stage.shape();
    for (size_t i = 0; i < box.size(); ++i) {
      const Expr first = Max(box[i].min, 0);
      region.first.push_back(first);
      region.extent.push_back(
          Min(Min(box[i].max, shape[i] - 1) - first + 1, Length(box[i])));
    }
    return region;
  }

  Nest NestOf(const PlannedStage& stage, std::vector<Level> outer,
              const Box& box) const {
    LiveEnds ends = {.shorten = shorten_};
    if (const auto it = live_.find(stage.name()); it != live_.end()) {
      ends.axes = it->second;
    }
    return BuildNest(plan_, stage, std::move(outer), RegionOf(stage, box),
                     std::move(ends));
  }

  void Store(const PlannedStage& stage, const Window& window, Memory memory,
             bool stagger) {
    for (const std::string& name : stage.stage.results) {
      const Tensor tensor = *plan_.FindTensor(name);
      storage_[name] =
          plan_.IsOutput(name)
              ? Storage::Dense(tensor)
              : Storage::Planned(tensor, stage, window, memory, stagger);
    }
  }

  absl::Status PlaceAtRoot(const PlannedStage& stage) {
    if (stage.store_at) {
      return Refuse(stage.store_at.step, "`", stage.name(),
                    "` is computed outside that loop");
    }
    const Box box = WholeBox(stage.stage);
    Store(stage, WindowOf(box), Memory::kGlobal, !plan_.gpu);
    stages_.push_front({NestOf(stage, {}, box), 0});
    return absl::OkStatus();
  }

  // The loops around the place that `reference` names, itself included.
  absl::StatusOr<std::vector<Level>> PathTo(
      const PlannedStage& stage, const LoopReference& reference) const {
    const PlannedStage& owner = *plan_.Owner(reference.loop);
    const std::string& name =
        SharedLoop(plan_, owner, owner.PositionOf(reference.loop)).name;
    std::vector<Level> path;
    for (const Nest* reader : Readers(stage)) {
      const auto it = std::ranges::find_if(
          reader->path, [&](const Level& l) { return l.var.name() == name; });
      const auto own = reader->path.begin() + static_cast<int>(reader->own);
      if (it == reader->path.end() ||
          (it >= own &&
           std::any_of(own, it + 1, [](const Level& l) { return l.domain; }) &&
           ReadsAroundFold(*reader->planned, stage.stage))) {
        return Refuse(reference.step, "`", reader->planned->name(), "` reads `",
                      stage.name(), "` outside that loop");
      }
      path.assign(reader->path.begin(), it + 1);
    }
    if (path.empty()) {
      return Refuse(reference.step, "nothing reads `", stage.name(), "`");
    }
    if (path.back().kind == LoopKind::kVectorized ||
        !path.back().intrinsic.empty()) {
      return Refuse(reference.step, "the turns of `", reference.loop,
                    "` are the lanes of one instruction");
    }
    return path;
  }

  // Narrows `box` to the rows that the turn before has not computed, and folds
  // `window`, which holds what all turns need, to those that must be kept.
  bool TryToSlide(const PlannedStage& stage, const std::vector<Level>& path,
                  Box& box, Window& window) {
    Box needed = Demand(stage, path.size(), stage.memory == Memory::kShared,
                        /*steady=*/true);
    const std::optional<Slide> slide = SlideOf(path.back(), needed);
    if (!slide || slide->rows > window.extent[slide->axis]) return false;
    const int axis = slide->axis;
    window = WindowOf(needed);
    window.folded_axis = axis;
    window.extent[axis] = slide->rows;

    Region steady = RegionOf(stage, needed);
    steady.first[axis] = slide->steady.min;
    steady.extent[axis] = Index(Length(slide->steady));
    steady_[&stage] = BuildNest(plan_, stage, path, std::move(steady));
    box = std::move(needed);
    box[axis] = slide->fresh;
    return true;
  }

  Memory DefaultMemory(const PlannedStage& stage,
                       const std::vector<Level>& path,
                       const Window& window) const {
    if (plan_.gpu) {
      return std::ranges::any_of(
                 path, [](const Level& l) { return IsThread(l.kind); })
                 ? Memory::kRegister
                 : Memory::kShared;
    }
    int64_t bytes = ByteSize(stage.type(0));
    for (const int64_t extent : window.extent) bytes *= extent;
    return bytes <= 1024 ? Memory::kRegister : Memory::kScratch;
  }

  absl::Status PlaceInLoop(const PlannedStage& stage) {
    ABSL_ASSIGN_OR_RETURN(std::vector<Level> path,
                          PathTo(stage, stage.compute_at));
    std::vector<Level> outside = path;
    if (stage.store_at) {
      ABSL_ASSIGN_OR_RETURN(outside, PathTo(stage, stage.store_at));
      if (outside.size() > path.size()) {
        return Refuse(stage.store_at.step, "`", stage.name(),
                      "` is computed outside that loop");
      }
      for (size_t i = outside.size(); i < path.size(); ++i) {
        if (path[i].kind == LoopKind::kSerial || path[i].IsTile()) continue;
        return Refuse(stage.store_at.step, "the turns of `", path[i].var.name(),
                      "` would write one buffer at once");
      }
    }
    const bool shared = stage.memory == Memory::kShared;
    Box box = Demand(stage, path.size(), shared);
    Window window = WindowOf(Demand(stage, outside.size(), shared));
    if (outside.size() < path.size() && stage.stage.kind != StageKind::kScan) {
      // Rows that no later turn reuses need no room of their own.
      if (!TryToSlide(stage, path, box, window) && !plan_.gpu)
        window = WindowOf(box);
    }
    PadWindow(stage, window);
    const Memory memory =
        stage.memory.value_or(DefaultMemory(stage, outside, window));
    Store(stage, window, memory, memory == Memory::kScratch);
    const int64_t bytes = storage_.at(stage.name()).buffer().bytes();
    if (memory == Memory::kRegister && bytes > kMostRegisterBytes) {
      return Refuse(stage.compute_at.step, "`", stage.name(), "` would need ",
                    bytes, " bytes of registers; the limit is ",
                    kMostRegisterBytes);
    }
    stages_.push_front({NestOf(stage, std::move(path), box), outside.size()});
    return absl::OkStatus();
  }

  absl::Status CheckTile(const Nest& nest) const {
    int64_t copies = 1;
    for (size_t i = 0; i < nest.path.size(); ++i) {
      const Level& level = nest.path[i];
      if (level.kind == LoopKind::kUnrolled) copies *= level.limit();
      if (i < nest.own) continue;
      const Step& step =
          SharedLoop(plan_, *nest.planned, static_cast<int>(i - nest.own))
              .marked_by;
      if (copies > kMostUnrolled) {
        return Refuse(step, "it would make ", copies,
                      " copies of a statement; the limit is ", kMostUnrolled);
      }
      if (level.kind == LoopKind::kVectorized && level.limit() > kMostLanes) {
        return Refuse(step, "it would have ", level.limit(),
                      " lanes; the limit is ", kMostLanes,
                      ", so split it first");
      }
      if (level.kind == LoopKind::kVectorized && i + 1 < nest.path.size() &&
          nest.planned->compute_with && nest.path[i + 1].intrinsic.empty()) {
        return Refuse(step, "`", nest.planned->name(), "` has loops inside it");
      }
      // Threads that the outer loop leaves idle would not start their sums.
      if (level.domain && IsThread(level.kind) &&
          std::ranges::count(std::span(nest.path).first(nest.own), level.kind,
                             &Level::kind) > 0) {
        return Refuse(
            step, "`", nest.planned->name(),
            "` is computed inside a loop that is bound to the same threads");
      }
      if (!level.intrinsic.empty() && level.limit() > 4) {
        return Refuse(step, "`dot` sums at most 4 products, not ",
                      level.limit());
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckSharedLoops(const Nest& nest) const {
    const PlannedStage& stage = *nest.planned;
    if (!stage.compute_with) return absl::OkStatus();
    const Step& step = stage.compute_with.step;
    const PlannedStage* leader = plan_.Owner(stage.compute_with.loop);
    const Nest& other =
        std::ranges::find(stages_, leader, [](const BoundStage& s) {
          return s.nest.planned;
        })->nest;
    if (nest.own != other.own || CommonLevels(nest, other) < nest.own) {
      return Refuse(step, "`", stage.name(), "` and `", leader->name(),
                    "` are not computed at the same place");
    }
    for (int i = 0; i < stage.shared_loops; ++i) {
      const Level& a = nest.path[nest.own + i];
      const Level& b = other.path[nest.own + i];
      const PlannedLoop& own = stage.loops[stage.order[i]];
      if (a.var != b.var || a.extent != b.extent || a.lets != b.lets) {
        return Refuse(step, "`", own.name, "` has ", ToString(a.extent),
                      " turns and `", b.var.name(), "` has ",
                      ToString(b.extent), "; they must be made alike");
      }
      const bool ordered = stage.stage.kind == StageKind::kScan &&
                           Uses(nest.AxisValues()[stage.stage.along], a.var);
      const bool at_once = a.kind != LoopKind::kSerial && !a.IsTile();
      if ((a.domain && at_once) || !a.intrinsic.empty() ||
          !b.intrinsic.empty() ||
          (ordered && (at_once || a.kind == LoopKind::kVectorized))) {
        return Refuse(step, "the turns of `", own.name, "` cannot run at once");
      }
    }
    return absl::OkStatus();
  }

  // A reader that runs inside loops of the producer's own may need only what
  // the same turn of them has finished.
  absl::Status CheckReadersInOwnLoops(const Nest& nest) const {
    const PlannedStage& stage = *nest.planned;
    for (const Nest* reader : Readers(stage)) {
      const size_t levels = CommonLevels(nest, *reader);
      if (levels <= nest.own) continue;
      if (ReadsWithinTurn(*reader, stage.stage.results, nest)) continue;
      return Refuse(SharingStep(nest.path[levels - 1]), "`",
                    reader->planned->name(), "` reads elements of `",
                    stage.name(), "` that the same turn has not finished");
    }
    return absl::OkStatus();
  }

  const Step& SharingStep(const Level& level) const {
    return std::ranges::find_if(
               plan_.stages,
               [&](const PlannedStage& stage) {
                 for (int i = 0; i < stage.shared_loops; ++i) {
                   if (SharedLoop(plan_, stage, i).name == level.var.name()) {
                     return true;
                   }
                 }
                 return false;
               })
        ->compute_with.step;
  }

  const Plan& plan_;
  const LiveParts& live_;
  bool shorten_;
  std::deque<BoundStage> stages_;
  StorageMap storage_;
  // For each stage that slides, its nest over Slide::steady.
  std::map<const PlannedStage*, Nest> steady_;
};

}  // namespace

absl::StatusOr<Bounds> InferBounds(const Plan& plan,
                                   const std::set<std::string>& constants) {
  const LiveParts live = FindLiveParts(plan);
  absl::StatusOr<Bounds> bounds =
      Inference(plan, live, /*shorten=*/true).Run(constants);
  const auto has_bound = [](const PlannedStage& planned) {
    return !Stage{.domain = planned.stage.domain}.reads().empty();
  };
  if (bounds.ok() || std::ranges::none_of(plan.stages, has_bound))
    return bounds;
  // Stages that share a loop may end at different bounds.
  return Inference(plan, live, /*shorten=*/false).Run(constants);
}

bool ReadsWithinTurn(const Nest& reader,
                     const std::vector<std::string>& tensors,
                     const Nest& writer) {
  const size_t levels = CommonLevels(writer, reader);
  const std::vector<VarSpan> made =
      writer.Spans([&](size_t level) { return level >= levels; });
  std::optional<Box> needed;
  AddDemand(reader, tensors, levels, false, needed);
  if (!needed) return true;
  int64_t points = 1;
  int64_t turns = 1;
  for (size_t i = writer.own; i < writer.path.size(); ++i) {
    const Level& level = writer.path[i];
    if (i < levels && level.domain) return false;
    if (i >= levels && !level.domain) turns *= level.limit();
  }
  for (size_t i = 0; i < needed->size(); ++i) {
    points *= Length(made[i].span);
    if (!ProveLe(made[i].span.min, (*needed)[i].min) ||
        !ProveLe((*needed)[i].max, made[i].span.max)) {
      return false;
    }
  }
  // With fewer turns than points, the box has gaps.
  return turns >= points;
}

size_t CommonLevels(const Nest& a, const Nest& b) {
  const auto name = [](const Level& level) { return level.var.name(); };
  return std::ranges::mismatch(a.path, b.path, {}, name, name).in1 -
         a.path.begin();
}

}  // namespace kiln
