#include "generator/database/database.h"

#include <algorithm>
#include <climits>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "generator/database/record.h"
#include "generator/files/files.h"

namespace kiln {
namespace {

constexpr size_t kMaxDatabaseBytes = size_t{1} << 30;
constexpr size_t kMaxRecordBytes = size_t{4} << 20;

// Equal for records whose times may be compared; the least is in force.
std::pair<int, std::string> Setting(const Record& record) {
  if (!record.measurement) return {INT_MIN, ""};
  return {-record.measurement->threads, record.measurement->machine};
}

// Ties go by text, so that the order of merging does not matter.
std::pair<double, std::string> Merit(const Record& record) {
  return {record.measurement ? record.measurement->seconds : 0, ToJson(record)};
}

}  // namespace

absl::StatusOr<Database> Database::Parse(const std::string& path,
                                         std::string_view text) {
  Database database;
  ABSL_RETURN_IF_ERROR(
      ForEachLine(text, [&](int number, std::string_view line) -> absl::Status {
        line = absl::StripAsciiWhitespace(line);
        if (line.empty()) return absl::OkStatus();
        const std::string where = absl::StrCat(path, ":", number);
        if (line.size() > kMaxRecordBytes) {
          return absl::InvalidArgumentError(
              absl::StrCat(where, ": error: this line is longer than 4 MiB"));
        }
        ABSL_ASSIGN_OR_RETURN(Record record, ParseRecord(line, where));
        database.Merge(std::move(record));
        return absl::OkStatus();
      }));
  return database;
}

absl::StatusOr<Database> Database::Read(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text,
                        ReadFile(path, kMaxDatabaseBytes));
  return Parse(path, text);
}

absl::Status Database::Update(const std::string& path,
                              absl::FunctionRef<void(Database&)> change) {
  return UpdateFile(
      path, [&](const std::string& text) -> absl::StatusOr<std::string> {
        ABSL_ASSIGN_OR_RETURN(Database database, Parse(path, text));
        change(database);
        return database.ToText();
      });
}

void Database::Merge(Record record) {
  std::vector<Record>& rivals = rivals_[{record.target, record.key}];
  const auto it =
      std::ranges::lower_bound(rivals, Setting(record), {}, Setting);
  if (it == rivals.end() || Setting(*it) != Setting(record)) {
    rivals.insert(it, std::move(record));
  } else if (Merit(record) < Merit(*it)) {
    *it = std::move(record);
  }
}

void Database::Replace(Record record) {
  rivals_.erase({record.target, record.key});
  Merge(std::move(record));
}

void Database::Supersede(Record record, const std::set<std::string>& seen) {
  std::vector<Record>& rivals = rivals_[{record.target, record.key}];
  if (!record.measurement && !rivals.empty()) return;
  std::erase_if(rivals, [&](const Record& rival) {
    return !rival.measurement || seen.contains(ToJson(rival));
  });
  Merge(std::move(record));
}

void Database::EraseIf(absl::FunctionRef<bool(const Record&)> unwanted) {
  for (auto& [task, rivals] : rivals_) std::erase_if(rivals, unwanted);
}

const Record* Database::Find(std::string_view target,
                             const std::string& key) const {
  const auto it = rivals_.find({std::string(target), key});
  return it == rivals_.end() || it->second.empty() ? nullptr
                                                   : &it->second.front();
}

std::vector<const Record*> Database::records() const {
  std::vector<const Record*> records;
  for (const auto& [task, rivals] : rivals_) {
    for (const Record& record : rivals) records.push_back(&record);
  }
  return records;
}

std::string Database::ToText() const {
  std::string text;
  for (const Record* record : records()) {
    absl::StrAppend(&text, ToJson(*record), "\n");
  }
  return text;
}

}  // namespace kiln
