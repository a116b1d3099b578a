#ifndef KILN_TARGETS_CUDA_PASSES_ACCESSES_H_
#define KILN_TARGETS_CUDA_PASSES_ACCESSES_H_

// Small searches and rewrites of statements, which the passes share.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ir/loops.h"

namespace kiln::cuda {

// Whether `test` holds for `stmt` or anything inside it.
bool Any(const Stmt& stmt, absl::FunctionRef<bool(const StmtNode&)> test);
bool Uses(const Stmt& stmt, Expr var);
Stmt Replace(const Stmt& stmt, Expr var, Expr value);

bool IsCall(Expr e, std::string_view name);
// The mark of this name that starts the body of the loop `stmt`, if any.
Expr MarkOf(const Stmt& stmt, std::string_view name);
// Every node of this op in the expressions of `stmt`, at any depth.
std::vector<Expr> Collect(const Stmt& stmt, Op op);

// The loads and stores of `buffer`.
std::vector<Access> AccessesOf(const Stmt& stmt, const std::string& buffer);
Stmt MapAccesses(const Stmt& stmt, const std::string& buffer,
                 absl::FunctionRef<Access(Access)> change);

// The buffers that `stmt` allocates, by name.
std::map<std::string, Buffer> BuffersOf(const Stmt& stmt);

// An instruction or a mark that gives nothing, as a statement.
Stmt Issue(std::string_view name, std::vector<Expr> operands = {},
           std::vector<int64_t> immediates = {});

// Values that are computed once, in order, before a statement that names them.
class Locals {
 public:
  explicit Locals(std::string stem) : stem_(std::move(stem)) {}

  // A new local that stands for `value`.
  Expr Name(Expr value);
  const std::vector<Expr>& names() const { return names_; }
  Stmt Around(Stmt body) const;

 private:
  std::string stem_;
  std::vector<Expr> names_;
  std::vector<Expr> values_;
};

// Concat, but floats that are rounded are rounded as a vector, two at a time.
Expr SideBySide(std::vector<Expr> values);

bool IsMultiple(Expr index, int64_t factor);
// Whether `access` is to all of a run of elements that starts at a multiple of
// its length, or to none of it.
bool IsAlignedRun(const Access& access);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_ACCESSES_H_
