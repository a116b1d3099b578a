#include "targets/cuda/meanings.h"

#include <array>
#include <string>

#include "absl/base/no_destructor.h"
#include "ir/evaluator/arithmetic.h"
#include "targets/cuda/instructions.h"

namespace kiln::cuda {
namespace {

int PerRegister(Expr e) { return 4 / ByteSize(e.type()); }

void ShuffleXor(Execution& warp) {
  const auto mask = static_cast<int>(warp.call().integers()[0]);
  for (int lane = 0; lane < kWarpSize; ++lane) {
    warp.SetResult(lane, 0, warp.Operand(0, lane ^ mask, 0));
  }
}

// A row of A or a column of B.
struct Line {
  std::array<double, 32> values = {};
  bool defined = true;

  void Set(int depth, DType type, LaneValue value) {
    values[depth] = IsFloat(type)
                        ? evaluator::RealValue(type, value.bits)
                        : static_cast<double>(static_cast<int64_t>(value.bits));
    defined &= value.defined;
  }
};

void Mma(Execution& warp) {
  const Expr call = warp.call();
  const int n = PerRegister(call.arg(1));
  std::array<Line, 16> rows;
  std::array<Line, 8> columns;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int g = lane / 4;
    const int t = lane % 4;
    for (int e = 0; e < 4 * n; ++e) {
      const int i = e / n;
      rows[g + 8 * (i % 2)].Set(n * (4 * (i / 2) + t) + e % n,
                                call.arg(1).type(), warp.Operand(1, lane, e));
      if (i >= 2) continue;
      columns[g].Set(n * (4 * i + t) + e % n, call.arg(2).type(),
                     warp.Operand(2, lane, e));
    }
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const Line& row = rows[lane / 4 + 8 * (i / 2)];
      const Line& column = columns[2 * (lane % 4) + i % 2];
      double products = 0;
      for (int k = 0; k < 8 * n; ++k) {
        products += row.values[k] * column.values[k];
      }
      LaneValue sum = warp.Operand(0, lane, i);
      sum.defined &= row.defined && column.defined;
      const DType type = call.type();
      sum.bits =
          IsFloat(type)
              ? evaluator::RealBits(
                    type, evaluator::RealValue(type, sum.bits) + products)
              : WrapToType(type, static_cast<int64_t>(sum.bits) +
                                     static_cast<int64_t>(products));
      warp.SetResult(lane, i, sum);
    }
  }
}

void LoadMatrices(Execution& warp) {
  const int n = PerRegister(warp.call());
  const bool transpose = warp.call().integers()[0] != 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int e = 0; e < 4 * n; ++e) {
      const int first = 8 * (e / n);
      const int row = lane / 4;
      const int column = n * (lane % 4) + e % n;
      warp.SetResult(lane, e,
                     transpose ? warp.Operand(0, first + column, row)
                               : warp.Operand(0, first + row, column));
    }
  }
}

void CopyAsync(Execution& warp) {
  for (int thread = 0; thread < warp.threads(); ++thread) {
    for (int e = 0; e < warp.call().lanes(); ++e) {
      warp.SetResult(thread, e, warp.Operand(0, thread, e));
    }
  }
}

void Commit(Execution& warp) { warp.CommitStores(); }

void Wait(Execution& warp) {
  warp.WaitForStores(static_cast<int>(warp.call().integers()[0]));
}

}  // namespace

const InstructionSet& Instructions() {
  // The hardware counts groups of copies for each thread, and the evaluator for
  // each warp, so here they are warp-wide.
  static const absl::NoDestructor<InstructionSet> instructions({
      {std::string(kShuffleXor), {.run = ShuffleXor, .warp_wide = true}},
      {std::string(kMma), {.run = Mma, .warp_wide = true}},
      {std::string(kLoadMatrices), {.run = LoadMatrices, .warp_wide = true}},
      {std::string(kCopyAsync), {.run = CopyAsync, .asynchronous = true}},
      {std::string(kCommitCopies), {.run = Commit, .warp_wide = true}},
      {std::string(kWaitForCopies), {.run = Wait, .warp_wide = true}},
  });
  return *instructions;
}

}  // namespace kiln::cuda
