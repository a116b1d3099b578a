#include "targets/cuda/meanings.h"

#include <array>
#include <bit>
#include <string>

#include "absl/base/no_destructor.h"
#include "targets/cuda/fragments.h"
#include "targets/cuda/instructions.h"
#include "targets/cuda/sm90_meanings.h"

namespace kiln::cuda {
namespace {

int PerRegister(Expr e) { return 4 / ByteSize(e.type()); }

void ShuffleXor(Execution& warp) {
  const auto mask = static_cast<int>(warp.call().integers()[0]);
  for (int lane = 0; lane < kWarpSize; ++lane) {
    warp.SetResult(lane, 0, warp.Operand(0, lane ^ mask, 0));
  }
}

void Mma(Execution& warp) {
  const Expr call = warp.call();
  const int n = PerRegister(call.arg(1));
  const std::array<Line, 16> rows = RowsOf(warp, 1);
  std::array<Line, 8> columns;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int e = 0; e < 2 * n; ++e) {
      columns[lane / 4].Set(n * (4 * (e / n) + lane % 4) + e % n,
                            call.arg(2).type(), warp.Operand(2, lane, e));
    }
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < 4; ++i) {
      warp.SetResult(lane, i,
                     AddProducts(call.type(), warp.Operand(0, lane, i),
                                 rows[lane / 4 + 8 * (i / 2)],
                                 columns[2 * (lane % 4) + i % 2]));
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

// The hardware counts groups of copies for each thread, and the evaluator for
// each warp, so all the threads that a warp has must take part.
void RequireAll(Execution& warp) {
  if (std::popcount(warp.active()) != warp.threads()) {
    warp.Fault("is reached by only some of its threads");
  }
}

void Commit(Execution& warp) {
  RequireAll(warp);
  warp.CommitStores();
}

void Wait(Execution& warp) {
  RequireAll(warp);
  warp.WaitForStores(static_cast<int>(warp.call().integers()[0]));
}

InstructionSet AllInstructions() {
  InstructionSet set({
      {std::string(kShuffleXor), {.run = ShuffleXor, .warp_wide = true}},
      {std::string(kMma), {.run = Mma, .warp_wide = true}},
      {std::string(kLoadMatrices), {.run = LoadMatrices, .warp_wide = true}},
      {std::string(kCopyAsync), {.run = CopyAsync, .asynchronous = true}},
      {std::string(kCommitCopies), {.run = Commit}},
      {std::string(kWaitForCopies), {.run = Wait}},
  });
  set.merge(Sm90Instructions());
  return set;
}

}  // namespace

const InstructionSet& Instructions() {
  static const absl::NoDestructor<InstructionSet> instructions(
      AllInstructions());
  return *instructions;
}

}  // namespace kiln::cuda
