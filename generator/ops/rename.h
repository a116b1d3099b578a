#ifndef KILN_GENERATOR_OPS_RENAME_H_
#define KILN_GENERATOR_OPS_RENAME_H_

#include <string>

#include "absl/container/flat_hash_map.h"
#include "ir/graph.h"

namespace kiln {

// Old tensor names and their replacements.
using Renaming = absl::flat_hash_map<std::string, std::string>;

// Renames every definition and use, in nested bodies too. There must be no
// Task.
void RenameTensors(const Renaming& renaming, Node& node);
void RenameTensors(const Renaming& renaming, Function& function);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_RENAME_H_
