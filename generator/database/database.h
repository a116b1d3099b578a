#ifndef KILN_GENERATOR_DATABASE_DATABASE_H_
#define KILN_GENERATOR_DATABASE_DATABASE_H_

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "generator/database/record.h"

namespace kiln {

// The records of one file: for each task and target, at most one for each
// machine and thread count.
class Database {
 public:
  // `text` is the contents of the file at `path`. Lines may be in any order.
  static absl::StatusOr<Database> Parse(const std::string& path,
                                        std::string_view text);
  static absl::StatusOr<Database> Read(const std::string& path);
  // Reads the file, which need not exist, and writes back what `change` leaves.
  // Nothing that another process writes meanwhile is lost.
  static absl::Status Update(const std::string& path,
                             absl::FunctionRef<void(Database&)> change);

  // Keeps the faster of two records measured on one machine with one thread
  // count. Other times are not compared: both records stay.
  void Merge(Record record);
  // Makes `record` the only one for its task and target.
  void Replace(Record record);
  // Likewise, for a tuner whose result takes the place of what it has `seen`,
  // by ToJson. What another tuner has measured meanwhile is merged with it.
  void Supersede(Record record, const std::set<std::string>& seen);
  void EraseIf(absl::FunctionRef<bool(const Record&)> unwanted);

  // The record in force, or null. Of several it is one that was stored by hand,
  // else the one measured with the most threads, then by the machine's name.
  const Record* Find(std::string_view target, const std::string& key) const;
  // By target and key, with each one in force before its rivals.
  std::vector<const Record*> records() const;

  std::string ToText() const;

 private:
  std::map<std::pair<std::string, std::string>, std::vector<Record>> rivals_;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_DATABASE_DATABASE_H_
