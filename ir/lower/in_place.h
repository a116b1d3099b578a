#ifndef KILN_IR_LOWER_IN_PLACE_H_
#define KILN_IR_LOWER_IN_PLACE_H_

#include <string>

#include "ir/loops.h"
#include "ir/lower/bounds.h"
#include "ir/schedule/plan.h"

namespace kiln {

// Makes `body`, fresh from BuildLoops, read `input` from the buffer of
// `output`, if no element is read after it is overwritten. Otherwise returns it
// unchanged.
Stmt WriteInPlace(const Plan& plan, const Bounds& bounds, const Stmt& body,
                  const std::string& output, const std::string& input);

}  // namespace kiln

#endif  // KILN_IR_LOWER_IN_PLACE_H_
