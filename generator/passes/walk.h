#ifndef KILN_GENERATOR_PASSES_WALK_H_
#define KILN_GENERATOR_PASSES_WALK_H_

// What passes need to find their way around a function.

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/stage.h"

namespace kiln {

// The nodes of `nodes` and of the bodies of loops, producers first. The body of
// an extern is not among them.
std::vector<Node*> AllNodes(std::vector<Node>& nodes);

// The tensors that something other than a stage needs.
absl::flat_hash_set<std::string> ExposedTensors(Function& function);

// Every tensor, but for those inside externs.
absl::flat_hash_map<std::string, Tensor> AllTensors(Function& function);

// The values of the constants.
absl::flat_hash_map<std::string, Array> AllConstants(Function& function);

// The maps of a function that have one result, as they were when this was made.
class Maps {
 public:
  explicit Maps(Function& function);

  // The formula behind `e` if it reads one of them; else empty.
  Expr Behind(Expr e) const;

 private:
  absl::flat_hash_map<std::string, Stage> maps_;
};

// For each tensor, how many nodes read it.
absl::flat_hash_map<std::string, int> CountReaders(Function& function);

// `stage`, with `change` applied to each read, inner ones first.
Stage ChangeReads(const Stage& stage,
                  absl::FunctionRef<Expr(Expr read)> change);

// Whether any index of `read` comes from data.
bool IsGather(Expr read);

// Whether `stage` is a sum of products of two factors that both read tensors.
bool IsSumOfProducts(const Stage& stage);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_WALK_H_
