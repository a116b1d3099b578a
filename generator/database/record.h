#ifndef KILN_GENERATOR_DATABASE_RECORD_H_
#define KILN_GENERATOR_DATABASE_RECORD_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/step.h"
#include "ir/task.h"

namespace kiln {

inline constexpr int kRecordVersion = 1;

// The first 128 bits of the SHA-256 of a task's canonical text, in hex.
std::string KeyOfText(std::string_view canonical_text);
inline std::string KeyOf(const Task& task) {
  return KeyOfText(CanonicalText(task));
}

// A canonical text without the values of its typed numbers, as which weights of
// one element appear. Tasks that agree in this can share a schedule.
std::string WithoutNumbers(std::string canonical_text);

struct Measurement {
  double seconds = 0;
  int threads = 1;
  std::string machine;
};

// The schedule for one task on one target.
struct Record {
  std::string target;
  std::string key;
  std::string name;  // what the task was called; only for people
  std::string text;  // the task's canonical text
  Schedule steps;
  // None for a fixed schedule that was stored.
  std::optional<Measurement> measurement = {};
  std::string where = {};  // "<path>:<line>"
};

Record MakeRecord(const Task& task, std::string_view target, Schedule steps,
                  std::optional<Measurement> measurement = {});

// One line of JSON, without its newline.
std::string ToJson(const Record& record);

// A line that is damaged, or from a later format, is an error that starts with
// `where`.
absl::StatusOr<Record> ParseRecord(std::string_view line,
                                   const std::string& where);

}  // namespace kiln

#endif  // KILN_GENERATOR_DATABASE_RECORD_H_
