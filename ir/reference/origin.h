#ifndef KILN_IR_REFERENCE_ORIGIN_H_
#define KILN_IR_REFERENCE_ORIGIN_H_

#include <map>
#include <string>
#include <vector>

#include "ir/array.h"
#include "ir/stage.h"

namespace kiln {

// If `stage` reads a replaceable array among `tensors`, gives each of its
// `results` an origin. That follows from the formula, the operands' origins and
// the values of the other operands, and from no name.
void PassOnOrigins(const Stage& stage,
                   const std::map<std::string, Array>& tensors,
                   std::vector<Array>& results);

}  // namespace kiln

#endif  // KILN_IR_REFERENCE_ORIGIN_H_
