#ifndef KILN_TESTDATA_CASES_CASES_H_
#define KILN_TESTDATA_CASES_CASES_H_

// Small specs for tests, several to a file. Each starts with `#--- name`, and
// its comments say what to expect of its first func:
//
//   #in x 1 2 3       an input's elements; the others are random
//   #out y 2 4 6      a result's elements, or an inout's afterwards
//   #bad_index        the call reports one
//   #constant w b     these inputs become constants, with random values
//   #param M 4        as --param
//   #size T 3         a run-time size
//   #error 2:5: ...   how the first line of the diagnostic goes on
//   #has REGEX        the optimized graph's text matches
//   #lacks REGEX      it does not
//
// A second func, if there is one, must give the same results.

#include <functional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ir/array.h"
#include "ir/graph.h"
#include "ir/visit.h"

namespace kiln {

struct Case {
  using Run = std::function<absl::StatusOr<std::vector<Array>>(
      const Function&, const std::vector<Array>& inputs,
      const Substitution& sizes)>;

  // The rest of each line that starts with `#key`.
  std::vector<std::string> Lines(std::string_view key) const;
  absl::StatusOr<std::vector<Function>> Read() const;
  Substitution Sizes(const Function& function) const;
  std::vector<Array> Inputs(const Function& function) const;

  // Checks what `run` gives for the first func, against the comments and the
  // reference.
  absl::Status CheckValues(const Run& run) const;
  // Checks `#has` and `#lacks`.
  absl::Status CheckText(const std::string& graph) const;

  friend std::ostream& operator<<(std::ostream& out, const Case& c) {
    return out << c.name;
  }

  std::string name;
  std::string text;
};

// The cases in these files of this folder, named without ".kiln".
std::vector<Case> ReadCases(const std::vector<std::string>& files);

}  // namespace kiln

#endif  // KILN_TESTDATA_CASES_CASES_H_
