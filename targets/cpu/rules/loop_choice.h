#ifndef KILN_TARGETS_CPU_RULES_LOOP_CHOICE_H_
#define KILN_TARGETS_CPU_RULES_LOOP_CHOICE_H_

// The loops of one stage over one tile: the ways to arrange them around a
// register tile, and what each way costs.

#include <cstdint>
#include <vector>

#include "targets/common/rules/footprint.h"
#include "targets/common/rules/structure.h"
#include "targets/cpu/machine.h"

namespace kiln::cpu {

// Reductions over more points than this pass their sums through memory, so that
// their operands stay in cache.
constexpr int64_t kLongestFold = 3072;
// With this many operations in a chain, one vector cannot keep a core busy.
constexpr double kLongChain = 12;

// Variables are numbered as in Structure, and -1 is none.
struct LoopChoice {
  double cycles = 0;  // for one tile, on average

  int vector = -1;  // the variable along the lanes
  int merged = 0;   // how many axes before it are fused with it
  // If not 0, a map goes along `vector` in runs of this, after which its reads
  // wrap around.
  int64_t period = 0;
  int lanes = 1;
  int vectors = 1;  // side by side in the register tile

  std::vector<int> rows = {};  // axes, fused, that the register tile unrolls
  int height = 1;

  // Reductions only. A panel is the width of the register tile along `vector`.
  bool panels_outside = false;   // of the loops over rows
  std::vector<int> packed = {};  // reads copied into panels, or rows
  int dot = -1;                  // the variable that `dot` takes in groups
  // A domain variable that slides along the rows. Unrolled inside them, it lets
  // neighbouring rows share their loads.
  int window = -1;
  int64_t block = 0;  // of the first domain variable, if it is cut

  int64_t panel() const { return int64_t{lanes} * vectors; }
};

struct LoopRequest {
  const Structure& stage;
  const Footprint& tile;
  const Machine& machine;
  // Variables that follow this axis of the tiled stage stay plain loops.
  int sliding = -2;
  bool cheapest_only = false;  // the other choices may then be left out

  int64_t length(int var) const { return tile[var].length(); }
  bool CanVectorize(int var) const {
    return length(var) > 1 && var != stage.ordered && stage.periods[var] == 0 &&
           !Slides(var);
  }
  bool Slides(int var) const {
    return sliding >= 0 && tile[var].source == sliding;
  }
  // The lanes of one register.
  int lanes() const { return machine.vector_bytes / stage.widest_bytes; }
};

// A size of piece, and how many of that size one tile has on average.
struct Piece {
  int64_t size = 0;
  double count = 0;
};
// Cuts `vars`, fused, into pieces of `size` and what is left over.
std::vector<Piece> Pieces(const LoopRequest& request,
                          const std::vector<int>& vars, int64_t size);
// How many values `var` takes in one tile, on average.
double MeanLength(const LoopRequest& request, int var);

// Roughly how many loads or stores it takes to move one vector of `stream`.
// Neighbouring vectors along `across`, if there are any, move together.
double MoveCost(const Stream& stream, int vector, int lanes, int across = -1);

// The share of reads that miss a cache when `bytes` are touched between two
// uses of the same line.
double MissRate(double bytes, int64_t cache_bytes);

// For a stage that `is_dot`: how many terms `dot` sums in each lane, and how
// many instructions that takes of those that multiply.
int DotWidth(const Structure& stage);
double DotOps(const Structure& stage, const Machine& machine);

// Whether every operand of a reduction follows `axis`.
bool IsBatch(const Structure& stage, int axis);

// The dimension of `stream` that `var` alone indexes within a batch, or -1.
int DimensionOf(const Structure& stage, const Stream& stream, int var);

// Whether `read` can be copied into panels along the variable `vector`.
bool CanPack(const Structure& stage, const Stream& read, int vector);

// The domain's variables in the order that their loops take, outermost first,
// when the lanes run along `vector`.
std::vector<int> FoldOrder(const Structure& stage, int vector = -1);

// Each gives at least one choice, in no order.
std::vector<LoopChoice> MapChoices(const LoopRequest& request);
std::vector<LoopChoice> FoldChoices(const LoopRequest& request);

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_RULES_LOOP_CHOICE_H_
