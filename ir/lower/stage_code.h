#ifndef KILN_IR_LOWER_STAGE_CODE_H_
#define KILN_IR_LOWER_STAGE_CODE_H_

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ir/loops.h"
#include "ir/lower/nest.h"
#include "ir/lower/storage.h"

namespace kiln {

// What the statements of one kernel collect for the passes after them.
struct CodeNotes {
  // Register buffers that hold whole vectors. True if the lanes past a loop's
  // end hold partial results, which must be kept; false if they mean nothing.
  std::map<std::string, bool> accumulators;
  std::vector<Buffer> temporaries;
  // How many elements of a buffer are read, where tiles overrun their edges.
  std::map<std::string, int64_t> lengths;
  // Whether any stage has its tiles filled by TMA.
  bool has_boxes = false;
};

// The statements that one stage adds to a loop nest.
class StageCode {
 public:
  StageCode(const Plan& plan, const Nest& nest, const StorageMap& storage,
            CodeNotes& notes);

  // How many of nest.path are loops: a tensorized one is part of Innermost().
  size_t levels() const;
  // The loop at `level`, around `body`.
  Stmt Loop(size_t level, Stmt body) const;
  // What goes directly inside the loop at `level`, first.
  Stmt Prefetches(size_t level) const;
  Stmt Innermost() const;
  // `loop`, the one at `level`, with what starts and ends a reduction there.
  Stmt Surround(size_t level, Stmt loop) const;

  // A scatter or a sort is made in one piece.
  bool IsWhole() const;
  Stmt Whole() const;

 private:
  Expr Value(Expr e) const;
  std::vector<Expr> Values(std::vector<Expr> exprs) const;
  std::vector<Access> Results(const std::vector<Expr>& position) const;
  std::vector<Access> Accumulators(Expr lane) const;
  Stmt Loop(size_t level, Stmt body, bool overrun) const;
  // `body` in the stage's loops from `level` on, over its domain or its axes.
  Stmt Inside(size_t level, bool domain, Stmt body, bool overrun = false) const;
  Stmt Update(const std::vector<Access>& totals) const;
  Stmt Finish(const std::vector<Expr>& totals) const;
  Stmt StartAccumulators() const;
  Stmt EndAccumulators(int64_t elements) const;

  const Plan& plan_;
  const Nest& nest_;
  const Stage& stage_;
  const StorageMap& storage_;
  CodeNotes& notes_;
  // Of a reduction: its first domain loop, and the one around which partial
  // results stay in registers. Past the end if there is none.
  size_t first_fold_ = 0;
  size_t register_fold_ = 0;
  // Where the lanes of a vector hold partial results of one element.
  const Level* lane_fold_ = nullptr;
  int lanes_ = 1;
  // Whether it accumulates whole tiles, and cuts edges only as it finishes.
  bool overruns_ = false;
  bool whole_tiles_ = false;  // see StoresWholeTiles
  // What a sum starts from, in place of adding it in its finish.
  Expr start_;
};

// Stores values[i] to targets[i], having computed all of them first.
Stmt StoreAll(const std::vector<Access>& targets, std::vector<Expr> values);
std::vector<Expr> LoadAll(const std::vector<Access>& sources);

// Whether the inner loops of a reduction are such that each element is finished
// in registers, as one that was inlined into a map must be.
bool FinishesInRegisters(const Nest& nest);

}  // namespace kiln

#endif  // KILN_IR_LOWER_STAGE_CODE_H_
