#ifndef KILN_GENERATOR_PASSES_FOLD_VIEWS_H_
#define KILN_GENERATOR_PASSES_FOLD_VIEWS_H_

#include "ir/graph.h"

namespace kiln {

// Makes every stage and view read the source of a view instead of the view, in
// nested bodies too. A view stays only if something else needs it: an output,
// an update, an extern, a symbolic op, or a loop's carry or stack.
Function FoldViews(Function function);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_FOLD_VIEWS_H_
