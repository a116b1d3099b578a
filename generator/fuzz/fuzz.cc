// libFuzzer's entry point for the parser that $KILN_FUZZ names; see tools/fuzz.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "generator/database/database.h"
#include "generator/frontend/bindings.h"
#include "generator/frontend/spec/spec.h"
#include "generator/frontend/weights/weights.h"
#include "generator/schedules/schedule_file.h"

namespace kiln {
namespace {

// A refusal names its place, and never blames kiln.
void CheckOutcome(const absl::Status& status) {
  CHECK(status.ok() || (!absl::IsInternal(status) &&
                        absl::StrContains(status.message(), ": error: ")))
      << status;
}

void FuzzSpec(std::string_view text) {
  Bindings bindings;
  CheckOutcome(ReadSpec("f.kiln", text, bindings).status());
}

void FuzzSchedule(std::string_view text) {
  CheckOutcome(ParseScheduleFile("f.schedule", text).status());
}

void FuzzRecords(std::string_view text) {
  const auto database = Database::Parse("f.jsonl", text);
  CheckOutcome(database.status());
  if (!database.ok()) return;
  const std::string written = database->ToText();
  const auto again = Database::Parse("f.jsonl", written);
  CHECK_OK(again.status());
  CHECK_EQ(again->ToText(), written);
}

void FuzzWeights(std::string_view bytes) {
  CheckOutcome(ParseWeights("f.npy", bytes).status());
  CheckOutcome(ParseWeights("f.safetensors", bytes).status());
}

}  // namespace
}  // namespace kiln

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto fuzz = [] {
    const std::map<std::string, void (*)(std::string_view)> parsers = {
        {"spec", kiln::FuzzSpec},
        {"schedule", kiln::FuzzSchedule},
        {"records", kiln::FuzzRecords},
        {"weights", kiln::FuzzWeights}};
    const char* name = std::getenv("KILN_FUZZ");
    CHECK(name != nullptr && parsers.contains(name)) << "use tools/fuzz";
    return parsers.at(name);
  }();
  fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
