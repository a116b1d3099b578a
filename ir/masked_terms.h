#ifndef KILN_IR_MASKED_TERMS_H_
#define KILN_IR_MASKED_TERMS_H_

#include <functional>
#include <vector>

#include "ir/stage.h"

namespace kiln {

// Shortens each reduction of `stages`, which come producers first, whose later
// terms a mask on the indices makes the identity. For a mask that reads data,
// `on_indices` may give a test of indices that holds wherever it does.
void EndBeforeMaskedTerms(const std::vector<Stage*>& stages,
                          const std::function<Expr(Expr)>& on_indices = {});

}  // namespace kiln

#endif  // KILN_IR_MASKED_TERMS_H_
