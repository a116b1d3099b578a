#include "targets/cuda/rules/chain_shape.h"

#include <algorithm>

#include "ir/schedule/apply.h"
#include "ir/visit.h"

namespace kiln::cuda {
namespace {

// Steps of the depth are unrolled whole, so their number bounds the code.
constexpr int64_t kDeepest = 512;

}  // namespace

std::optional<ChainFacts> ChainFacts::Of(const Plan& plan, const Chain& chain) {
  ChainFacts facts = {chain};
  facts.shared.resize(chain.links.size());
  for (const Link& link : chain.links) {
    const Stage& stage = plan.Producer(link.stage.name)->stage;
    const int64_t depth = link.parts.back().length;
    if (link.IsProduct() && depth > kDeepest) return std::nullopt;
    const bool matrix = link.IsProduct() && IsMatrixProduct(stage) &&
                        IsFloat(stage.values[0].type()) &&
                        depth >= kChainMatrixDepth;
    facts.matrix.push_back(matrix);
    for (const Stream& read : link.stage.reads) {
      const Link* operand = chain.Producer(read.tensor.name);
      if (operand != nullptr && read.in_fold && link.IsProduct() && !matrix) {
        facts.shared[operand - chain.links.data()] = true;
      }
    }
    if (!link.IsTotal()) continue;
    const bool triangular = Uses(stage.domain[0].extent,
                                 link.stage.vars[link.Find(Part::Kind::kRow)]);
    const auto chunks = static_cast<double>(link.stage.extents.back());
    facts.chunks = triangular ? (chunks + 1) / 2 : chunks;
  }
  return facts;
}

Lengths ChainShape::TileOf(const Link& link) const {
  Lengths tile;
  for (const Part& part : link.parts) {
    tile.push_back(part.kind == Part::Kind::kRow
                       ? std::min(rows(), link.stage.extents[tile.size()])
                       : part.length);
  }
  return tile;
}

}  // namespace kiln::cuda
