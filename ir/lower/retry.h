#ifndef KILN_IR_LOWER_RETRY_H_
#define KILN_IR_LOWER_RETRY_H_

#include <string>
#include <vector>

#include "ir/loops.h"
#include "ir/lower/storage.h"

namespace kiln {

// A statement that runs `plain` if any element of `checked` is not finite.
// `plain` is another kernel for the task of `kernel`, whose arguments gain
// those that it needs.
Stmt RetryUnlessFinite(const std::vector<std::string>& checked,
                       const StorageMap& storage, const Kernel& plain,
                       std::vector<KernelArgument>& arguments);

}  // namespace kiln

#endif  // KILN_IR_LOWER_RETRY_H_
