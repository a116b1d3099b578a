#ifndef KILN_CONFORMANCE_CASE_H_
#define KILN_CONFORMANCE_CASE_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "generator/compile/target.h"

namespace kiln::conformance {

enum class Verdict : uint8_t {
  kPassed,   // within ONNX's tolerance: 1e-7 + 1e-3 * |expected|
  kClose,    // within kiln's, which scales with the tensor, or the slack
  kRefused,  // the importer said what it cannot compile
  kWrong,
  kFailed,  // an error after import, or a crash
};

struct Outcome {
  Verdict verdict = Verdict::kFailed;
  std::string detail = {};
};

struct CaseOptions {
  std::optional<Target> target;  // nullopt for the reference evaluator
  std::map<std::string, std::string> params;
};

// Runs `folder`/model.onnx on each `folder`/test_data_set_<n>, which holds
// input_<i>.pb and output_<i>.pb. Inputs that the importer needs at build time,
// such as a shape, are bound as constants. `folder`/slack.txt may hold an
// absolute error to allow.
Outcome RunCase(const std::filesystem::path& folder,
                const CaseOptions& options);

}  // namespace kiln::conformance

#endif  // KILN_CONFORMANCE_CASE_H_
