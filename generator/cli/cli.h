#ifndef KILN_GENERATOR_CLI_CLI_H_
#define KILN_GENERATOR_CLI_CLI_H_

#include <ostream>
#include <string>
#include <vector>

namespace kiln {

// Runs `kiln ARGUMENTS...` and returns its exit status.
int RunCli(const std::vector<std::string>& arguments, std::ostream& out,
           std::ostream& err);

}  // namespace kiln

#endif  // KILN_GENERATOR_CLI_CLI_H_
