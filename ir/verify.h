#ifndef KILN_IR_VERIFY_H_
#define KILN_IR_VERIFY_H_

#include "absl/status/status.h"
#include "ir/graph.h"

namespace kiln {

// Checks what ir/graph.h and ir/stage.h promise: names are unique and defined
// before use, reads have their tensor's type and rank, variables are bound and
// stages are well formed. A failure is a bug in whatever built `function`.
absl::Status Verify(const Function& function);

}  // namespace kiln

#endif  // KILN_IR_VERIFY_H_
