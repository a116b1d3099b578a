#ifndef KILN_GENERATOR_PASSES_WIDEN_LATE_H_
#define KILN_GENERATOR_PASSES_WIDEN_LATE_H_

#include "ir/graph.h"

namespace kiln {

// Where a map only widens a tensor that is stored anyway, as dequantizing does,
// has the maps that read it do so themselves. The wide copy then need not pass
// from one task to the next.
Function WidenLate(Function function);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_WIDEN_LATE_H_
