#ifndef KILN_GENERATOR_CLI_SAMPLES_H_
#define KILN_GENERATOR_CLI_SAMPLES_H_

// What `check`, `bench` and `report` run functions on.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "generator/cli/flags.h"
#include "ir/array.h"
#include "ir/graph.h"
#include "ir/program.h"
#include "ir/visit.h"

namespace kiln {

// Fails unless each of `sizes` is a run-time size, and within its bound.
absl::Status CheckSizes(const std::map<std::string, int64_t>& sizes,
                        const std::vector<Function>& functions);

// " with T = 17"; empty if there are no sizes.
std::string DescribeSizes(const Substitution& sizes);

class Samples {
 public:
  // Reads --input and --size, and opens the libraries of --load. A function,
  // input or size that the flags name but `functions` lack is an error.
  static absl::StatusOr<Samples> Create(const Flags& flags,
                                        const std::vector<Function>& functions);

  // Those that --function selects.
  const std::vector<const Function*>& functions() const { return functions_; }

  // The run-time sizes to try. The first has each at its bound; the others
  // have small and odd ones. Sizes that the flags fix never vary.
  std::vector<Substitution> Sizes(const Function& function) const;
  // The given inputs, and random ones for the rest.
  std::vector<Array> Inputs(const Function& function,
                            const Substitution& sizes) const;

 private:
  std::vector<const Function*> functions_;
  std::map<std::string, Array> inputs_;
  std::map<std::string, int64_t> sizes_;
};

// kUnimplemented if `program` calls an extern that this process lacks.
absl::Status CheckExterns(const Program& program);

}  // namespace kiln

#endif  // KILN_GENERATOR_CLI_SAMPLES_H_
