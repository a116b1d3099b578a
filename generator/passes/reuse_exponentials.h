#ifndef KILN_GENERATOR_PASSES_REUSE_EXPONENTIALS_H_
#define KILN_GENERATOR_PASSES_REUSE_EXPONENTIALS_H_

#include "ir/graph.h"

namespace kiln {

// Replaces exp(a - log(s)) by exp(a) / s where s is the sum of a stage that
// already holds exp(a), as in the probabilities of a log-softmax.
Function ReuseExponentials(Function function);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_REUSE_EXPONENTIALS_H_
