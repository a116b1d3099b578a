#ifndef KILN_GENERATOR_REPORT_MEMORY_TRACE_H_
#define KILN_GENERATOR_REPORT_MEMORY_TRACE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "generator/report/report.h"
#include "ir/program.h"

namespace kiln {

// What an action does with one of its arguments.
struct Touch {
  enum Kind : uint8_t { kReads, kWrites, kBorrows } kind = kReads;
  Address address;
  int64_t bytes = 0;
  std::string name = {};  // of what it puts there
};

// Follows a program's memory to tell which action feeds which. Names would not
// do: a tensor changes its name at each reshape, loop and extern's body.
class MemoryTrace {
 public:
  // Adds the next action, and returns the earlier ones whose results it reads.
  std::vector<size_t> Add(const std::vector<Touch>& touches);
  // Notes that the actions from `first` on are the body of a loop.
  void Repeat(size_t first);

  std::vector<Occupancy> workspace() const;

 private:
  struct Piece : Occupancy {
    Address::Space space = Address::Space::kWorkspace;
    int index = 0;

    bool Overlaps(const Piece& other) const;
  };

  size_t actions_ = 0;
  std::vector<Piece> pieces_;
  std::vector<size_t> intact_;  // the pieces that nothing has overwritten
};

}  // namespace kiln

#endif  // KILN_GENERATOR_REPORT_MEMORY_TRACE_H_
