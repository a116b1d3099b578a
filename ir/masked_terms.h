#ifndef KILN_IR_MASKED_TERMS_H_
#define KILN_IR_MASKED_TERMS_H_

#include <vector>

#include "ir/stage.h"

namespace kiln {

// Shortens each reduction of `stages`, which come producers first, whose later
// terms a mask on the indices makes the identity.
void EndBeforeMaskedTerms(const std::vector<Stage*>& stages);

}  // namespace kiln

#endif  // KILN_IR_MASKED_TERMS_H_
