#include "targets/cuda/rules/chunks.h"

#include <algorithm>
#include <span>
#include <vector>

#include "ir/index.h"
#include "ir/schedule/carry.h"
#include "targets/cuda/rules/matrix_form.h"

namespace kiln::cuda {
namespace {

// With more rows than this, they alone can fill a machine.
constexpr int64_t kMostRowsApart = 4096;
constexpr double kShortestChunk = 128;
constexpr char kPart[] = "chunk";

// `stage`, and then each map of its shape that alone reads the one before.
std::vector<int> WithEpilogue(const StageGraph& graph, int stage) {
  std::vector<int> stages = {stage};
  while (graph.readers[stage].size() == 1) {
    const Structure& from = graph.stages[stage];
    stage = graph.readers[stage][0];
    const Structure& map = graph.stages[stage];
    if (map.kind != StageKind::kMap || graph.is_output[stage] ||
        graph.stays_whole[stage] ||
        map.stores[0].tensor.shape != from.stores[0].tensor.shape) {
      break;
    }
    stages.push_back(stage);
  }
  return stages;
}

// The length of the blocks of `axis` that readers take as wholes, or 0.
int64_t BlockLength(const StageGraph& graph, int stage, int axis) {
  int64_t length = 0;
  bool several = false;
  for (const int reader : graph.readers[stage]) {
    for (const Stream& read : graph.stages[reader].reads) {
      if (read.tensor.name != graph.stages[stage].name) continue;
      const int64_t first = read.indices[axis].bounds().min;
      const Expr var = read.indices[axis] - first;
      const int64_t own = var.Is(Op::kVar) ? var.arg(0).AsInt().value_or(0) : 0;
      if (own == 0 || first % own != 0 || (length != 0 && length != own))
        return 0;
      length = own;
      several |= first > 0;
    }
  }
  return several ? length : 0;
}

}  // namespace

bool FollowsAContraction(const StageGraph& graph, int stage) {
  for (int i = 0; i < stage; ++i) {
    if (graph.stages[i].is_contraction && graph.Feeds(i, stage)) return true;
  }
  return false;
}

Expr PositionInRow(const Structure& stage) {
  return stage.vars[0] * stage.extents.back() + stage.vars.back();
}

bool FoldsAChunk(const Structure& stage) {
  if (stage.axes == 0 || stage.size() != stage.axes + 1 ||
      stage.extents[0] == 1)
    return false;
  const Expr position = PositionInRow(stage);
  return std::ranges::any_of(stage.reads, [&](const Stream& read) {
    return std::ranges::count(read.indices, position) > 0;
  });
}

bool GathersChunks(const StageGraph& graph, const Structure& stage) {
  const auto first = std::ranges::find_if(stage.reads, &Stream::in_fold);
  if (first == stage.reads.end()) return false;
  const int part = graph.Find(first->tensor.name);
  return part < graph.size() && FoldsAChunk(graph.stages[part]) &&
         first->indices[0] == stage.vars.back();
}

std::vector<bool> WithoutChunks(const StageGraph& graph, std::vector<bool> open,
                                int sink) {
  bool gathers = false;
  for (int i = 0; i <= sink; ++i) {
    gathers |= open[i] && (i == sink || graph.Feeds(i, sink)) &&
               GathersChunks(graph, graph.stages[i]);
  }
  for (int i = 0; i < sink && gathers; ++i) {
    if (FoldsAChunk(graph.stages[i])) open[i] = false;
  }
  return open;
}

void ChunkExponentials(ScheduleWriter& writer, int64_t length, bool in_order) {
  const StageGraph graph = StageGraph::Of(writer.plan());
  if (std::ranges::count(graph.stays_whole, true) > 0) return;
  for (int i = 0; i < graph.size(); ++i) {
    const Structure& stage = graph.stages[i];
    const Expr value = writer.plan().Producer(stage.name)->stage.values[0];
    if (!value.Is(Op::kExp) || stage.axes == 0 ||
        stage.extents.back() <= length || !FollowsAContraction(graph, i)) {
      continue;
    }
    const auto rows = static_cast<int64_t>(Points(Stage{.axes = stage.vars})) /
                      stage.extents.back();
    if (!in_order && rows > kMostRowsApart) continue;
    std::vector<std::string> names = {writer.Fresh("peaks")};
    if (in_order) names.push_back(writer.Fresh("scales"));
    if (!writer.Add("online", {stage.name, length}, names)) continue;
    // Both of their readers then find the scores in registers.
    const Expr scores = value.arg(0).arg(0);
    if (scores.Is(Op::kRead)) writer.Add("root", {scores.name()});
  }
}

void ChunkRowReductions(ScheduleWriter& writer, int64_t length) {
  const StageGraph graph = StageGraph::Of(writer.plan());
  for (int i = 0; i < graph.size(); ++i) {
    const Structure& stage = graph.stages[i];
    const std::vector<int>& readers = graph.readers[i];
    if (!stage.is_contraction || readers.size() != 1) continue;
    const Structure& fold = graph.stages[readers[0]];
    if (fold.kind == StageKind::kReduce && !MatrixForm::Of(fold) &&
        !GathersChunks(graph, fold) && !graph.keeps_its_loops[readers[0]] &&
        fold.size() == fold.axes + 1 && fold.extents.back() > length) {
      writer.Add("rfactor", {writer.LoopsOf(fold.name).back(), length},
                 {writer.Fresh(kPart)});
    }
  }
}

void ChunkColumnReductions(ScheduleWriter& writer, int64_t rows) {
  const StageGraph graph = StageGraph::Of(writer.plan());
  for (int i = 0; i < graph.size(); ++i) {
    const Structure& fold = graph.stages[i];
    if (fold.kind != StageKind::kReduce || fold.is_contraction ||
        graph.keeps_its_loops[i] || fold.axes == 0 ||
        fold.size() == fold.axes || fold.extents[fold.axes] < 4 * rows) {
      continue;
    }
    const auto is_shared = [&](const Stream& read) {
      return read.strides[fold.axes - 1] == 1 && read.Uses(fold.axes) &&
             std::ranges::any_of(graph.stages, [&](const Structure& other) {
               return other.kind == StageKind::kMap &&
                      !graph.Feeds(
                          i, static_cast<int>(&other - graph.stages.data())) &&
                      std::ranges::count(other.reads, read.tensor,
                                         &Stream::tensor) > 0;
             });
    };
    if (std::ranges::any_of(fold.reads, is_shared)) {
      writer.Add("rfactor", {writer.LoopsOf(fold.name)[fold.axes], rows},
                 {writer.Fresh("partial")});
    }
  }
}

void DivideReductions(ScheduleWriter& writer, const Machine& machine,
                      int64_t parts) {
  const StageGraph graph = StageGraph::Of(writer.plan());
  for (int i = 0; i < graph.size(); ++i) {
    const Structure& stage = graph.stages[i];
    if (stage.kind != StageKind::kReduce || stage.axes == stage.size() ||
        graph.keeps_its_loops[i]) {
      continue;
    }
    const std::span extents(stage.extents);
    const auto longest = std::ranges::max_element(extents.subspan(stage.axes));
    const int64_t chunk =
        RoundUp(CeilDiv(*longest, parts), *longest > 256 ? 64 : 1);
    const int64_t enough = int64_t{machine.processors} *
                           (MatrixForm::Of(stage) ? 128 * 128 : 1024);
    const int64_t others =
        Volume(extents.subspan(stage.axes)) / std::max<int64_t>(*longest, 1);
    if (chunk < *longest &&
        Volume(extents.first(stage.axes)) * parts <= enough &&
        static_cast<double>(others * chunk) >= kShortestChunk) {
      const std::string partial = writer.Fresh("partial");
      // An index that adds a chunk's start looks like a window's, until each
      // factor has axes of its own.
      if (writer.Add(
              "rfactor",
              {writer.LoopsOf(stage.name)[longest - extents.begin()], chunk},
              {partial}) &&
          MatrixForm::Of(stage) &&
          !IsContraction(writer.plan().Producer(partial)->stage)) {
        writer.Add("factors", {partial},
                   {writer.Fresh("left"), writer.Fresh("right")});
      }
    }
  }
}

void StackBlocks(ScheduleWriter& writer) {
  const StageGraph graph = StageGraph::Of(writer.plan());
  for (int i = 0; i < graph.size(); ++i) {
    const Structure& stage = graph.stages[i];
    if (!stage.is_contraction || graph.is_output[i] ||
        graph.keeps_its_loops[i]) {
      continue;
    }
    const std::vector<int> passed = WithEpilogue(graph, i);
    for (int axis = 0; axis < stage.axes; ++axis) {
      const int64_t length = BlockLength(graph, passed.back(), axis);
      if (length > 0 &&
          writer.Add("stack", {writer.LoopsOf(stage.name)[axis], length},
                     {writer.Fresh("blocks")})) {
        for (const int j : passed) writer.Add("inline", {graph.stages[j].name});
        break;
      }
    }
  }
}

std::set<std::string> TotalsOfChunks(const Plan& plan) {
  std::set<std::string> totals;
  for (const PlannedStage& stage : plan.stages) {
    const Expr term = stage.stage.values[0];
    if (KeepsLastTerm(stage.stage) ||
        (term.Is(Op::kRead) && term.name().starts_with(kPart))) {
      totals.insert(stage.name());
    }
  }
  return totals;
}

}  // namespace kiln::cuda
