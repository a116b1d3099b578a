#ifndef KILN_GENERATOR_COMPILE_TESTING_RANDOM_GRAPH_H_
#define KILN_GENERATOR_COMPILE_TESTING_RANDOM_GRAPH_H_

#include "absl/status/statusor.h"
#include "generator/compile/testing/dice.h"
#include "testdata/cases/cases.h"

namespace kiln {

// A spec of a few ops, with types and awkward sizes drawn at random. Ops that
// do not suit their operands are tried and left out. Fails if one is refused
// other than as bad input.
absl::StatusOr<Case> RandomGraph(Dice& dice);

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_TESTING_RANDOM_GRAPH_H_
