#ifndef KILN_TARGETS_COMMON_RULES_STRUCTURE_H_
#define KILN_TARGETS_COMMON_RULES_STRUCTURE_H_

// What rules know of a stage: how it moves through memory and how much
// arithmetic it does. Variables are numbered as Stage::vars() lists them.

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "ir/expr.h"
#include "ir/schedule/plan.h"
#include "ir/stage.h"

namespace kiln {

// Stands for a stride that is not the same from one element to the next.
constexpr int64_t kUneven = std::numeric_limits<int64_t>::max();

constexpr int kLongestRun = 64;

// One read of a stage, or its store.
struct Stream {
  Tensor tensor;
  std::vector<Expr> indices;
  // For each variable, in elements of the row-major tensor; 0 if unused.
  std::vector<int64_t> strides;
  // For each variable with an uneven stride, how many contiguous loads make up
  // most vectors of 8 lanes; 0 if each lane is on its own.
  std::vector<int> pieces = {};
  bool constant = false;  // known at build time
  bool in_fold = false;   // read for each point of the domain
  bool guarded = false;   // its indices may be out of range
  bool local = false;     // it is in a buffer of the task's own

  int bytes() const { return ByteSize(tensor.type); }
  bool Uses(int var) const { return strides[var] != 0; }
  // Whether one of its indices comes from data.
  bool IsGather() const;
};

struct Structure {
  static Structure Of(const Plan& plan, const PlannedStage& stage);

  std::string name;
  StageKind kind = StageKind::kMap;
  std::vector<Expr> vars = {};
  std::vector<int64_t> extents = {};  // at their bounds
  // For each variable, the most lanes over which every stride holds. It is less
  // than kLongestRun where the variable is divided, as through a reshape.
  std::vector<int> runs = {};
  // For each variable of a map, how many of its values in a row choose
  // different formulas, or 0. Unrolled that far, the formulas share most of
  // their work.
  std::vector<int> periods = {};
  // For each variable, whether the formula uses it other than in an index.
  std::vector<bool> in_formula = {};
  int axes = 0;              // how many of `vars` are axes
  int ordered = -1;          // the axis of a scan or a sort
  bool associative = false;  // the scan's terms may be grouped in any way
  std::vector<Stream> reads = {};
  std::vector<Stream> stores = {};
  // Arithmetic instructions for each point of the domain, and for each result.
  double fold_ops = 0;
  double result_ops = 0;
  // An axis whose position decides where the domain ends, as in a triangle.
  int diagonal = -1;
  int totals = 0;        // how many values a reduction folds
  int widest_bytes = 1;  // of the values in the innermost loop
  // A sum of i32 products of narrow integers, which `dot` can tensorize.
  bool is_dot = false;
  bool is_contraction = false;
  bool has_epilogue = false;  // it is a reduction inlined into a map

  int size() const { return static_cast<int>(vars.size()); }
  // How many of `reads` are of `tensor`.
  int64_t CountReads(const std::string& tensor) const;
};

// Roughly how many vector instructions `exprs` take, loads aside.
double OperationCount(const std::vector<Expr>& exprs);

// Whether `stage` folds values from two tensors, one of which serves several
// results in place: a matrix product, or a convolution that mixes channels.
bool IsContraction(const Stage& stage);

// Structure::periods.
std::vector<int> PeriodsOf(const Stage& stage);

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_RULES_STRUCTURE_H_
