#include "generator/database/record.h"

#include <climits>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "generator/frontend/lexer.h"
#include "generator/schedules/parse_step.h"
#include "ir/step.h"
#include "ir/task.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/SHA256.h"
#include "nlohmann/json.hpp"
#include "re2/re2.h"

namespace kiln {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kKeyBytes = 16;

absl::Status Damaged(const std::string& where, std::string_view problem) {
  return absl::InvalidArgumentError(absl::StrCat(
      where, ": error: this record is damaged: ", problem,
      "; restore the line from version control, or delete it and tune again"));
}

std::optional<Step> ParseStoredStep(const Json& json) {
  if (!json.is_string()) return std::nullopt;
  absl::StatusOr<Lexer> lexer = Lexer::Create(
      "", json.get_ref<const std::string&>(), Lexer::Names::kDotted);
  if (!lexer.ok()) return std::nullopt;
  absl::StatusOr<Schedule> steps = ParseSteps(*lexer);
  if (!steps.ok() || steps->size() != 1 || !lexer->At(Token::Kind::kEnd)) {
    return std::nullopt;
  }
  return std::move(steps->front());
}

absl::StatusOr<std::optional<Measurement>> ParseMeasurement(
    Json& json, const std::string& where) {
  if (json["seconds"].is_null()) return std::nullopt;
  const Json threads = json["threads"];
  if (!json["seconds"].is_number() || json["seconds"] <= 0 ||
      !threads.is_number_integer() || threads < 1 || threads > INT_MAX ||
      !json["machine"].is_string()) {
    return Damaged(where,
                   "a measurement needs positive `seconds` and `threads`, and "
                   "a `machine`");
  }
  return Measurement{json["seconds"].get<double>(), threads.get<int>(),
                     json["machine"].get<std::string>()};
}

}  // namespace

std::string KeyOfText(std::string_view canonical_text) {
  llvm::SHA256 hash;
  hash.update(llvm::StringRef(canonical_text));
  const auto digest = hash.final();
  return absl::BytesToHexString(
      std::string(digest.begin(), digest.begin() + kKeyBytes));
}

std::string WithoutNumbers(std::string canonical_text) {
  static constexpr LazyRE2 kNumber = {
      R"(-?\b\d[\d.]*(?:e[-+]\d+)?((?:bf|f|i|u)\d+)\b)"};
  RE2::GlobalReplace(&canonical_text, *kNumber, R"(\1)");
  return canonical_text;
}

Record MakeRecord(const Task& task, std::string_view target, Schedule steps,
                  std::optional<Measurement> measurement) {
  return {.target = std::string(target),
          .key = KeyOf(task),
          .name = task.name,
          .text = CanonicalText(task),
          .steps = std::move(steps),
          .measurement = std::move(measurement)};
}

std::string ToJson(const Record& record) {
  // Target and key lead, so a sorted file is sorted as text too.
  Json json = {{"version", kRecordVersion},
               {"target", record.target},
               {"key", record.key},
               {"name", record.name}};
  if (const auto& measurement = record.measurement) {
    json["seconds"] = measurement->seconds;
    json["threads"] = measurement->threads;
    json["machine"] = measurement->machine;
  }
  json["steps"] = Json::array();
  for (const Step& step : record.steps) json["steps"].push_back(ToString(step));
  json["task"] = record.text;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

absl::StatusOr<Record> ParseRecord(std::string_view line,
                                   const std::string& where) {
  for (const std::string_view marker : {"<<<<", "||||", "====", ">>>>"}) {
    if (line.starts_with(marker)) {
      return absl::InvalidArgumentError(absl::StrCat(
          where,
          ": error: this is a merge-conflict marker; delete the markers and "
          "keep both sides, then tidy the file with `kiln db merge`"));
    }
  }
  // No field nests, and copying a deeply nested value would overflow the stack.
  const auto shallow = [](int depth, auto /*event*/, Json& /*value*/) {
    return depth <= 2;
  };
  Json json = Json::parse(line, shallow, /*allow_exceptions=*/false);
  if (!json.is_object()) return Damaged(where, "it is not a JSON object");
  if (!json["version"].is_number_integer() || json["version"] < 1) {
    return Damaged(where, "it has no `version`");
  }
  if (json["version"] > kRecordVersion) {
    return absl::InvalidArgumentError(absl::StrCat(
        where, ": error: this record has format version ",
        json["version"].dump(), ", but this kiln reads up to version ",
        kRecordVersion, "; use a newer kiln"));
  }

  Record record;
  record.where = where;
  for (const auto& [field, value] :
       {std::pair("target", &record.target), std::pair("key", &record.key),
        std::pair("name", &record.name), std::pair("task", &record.text)}) {
    if (!json[field].is_string()) {
      return Damaged(where, absl::StrCat("it has no string `", field, "`"));
    }
    json[field].get_to(*value);
  }
  if (record.key != KeyOfText(record.text)) {
    return Damaged(where, "its `key` is not the hash of its `task`");
  }
  if (!json["steps"].is_array()) return Damaged(where, "it has no `steps`");
  for (const Json& text : json["steps"]) {
    std::optional<Step> step = ParseStoredStep(text);
    if (!step) {
      return Damaged(where, absl::StrCat(text.dump(), " is not a step"));
    }
    step->where = where;
    record.steps.push_back(*std::move(step));
  }
  ABSL_ASSIGN_OR_RETURN(record.measurement, ParseMeasurement(json, where));
  return record;
}

}  // namespace kiln
