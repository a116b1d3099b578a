#ifndef KILN_GENERATOR_REPORT_REPORT_H_
#define KILN_GENERATOR_REPORT_REPORT_H_

// What a report says of one function on one target.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace kiln {

// An input of a task, or one of its stages.
struct TensorReport {
  std::string name;
  std::string position;  // its positional name
  std::string type;
  // "input", "weights", "product", "reduction", "map" or "other".
  std::string kind;
  std::string place = {};              // where the schedule computes a stage
  std::vector<size_t> producers = {};  // the earlier tensors that it reads

  bool computed() const { return !place.empty(); }
};

// A task, a call of an extern, or a copy.
struct TaskReport {
  std::string name;                    // without its function's
  std::string source;                  // as the manifest has it, or "copy"
  std::string reason;                  // why that is the source
  std::string result = {};             // the type of its last result
  std::vector<size_t> producers = {};  // earlier tasks whose results it reads

  // These are empty but for a real task.
  std::string key = {};
  std::vector<TensorReport> tensors = {};
  std::string definition = {};
  std::string schedule = {};
  std::string loops = {};
  size_t code_of = 0;  // the first task with the same code, which has `loops`

  // The rest are for one call of the function, and so for all of its `runs`.
  int64_t runs = 1;
  double flops = 0;
  double bytes = 0;
  double seconds = 0;  // 0 if it was not timed
};

// A part of the workspace, and the tasks between which it is in use.
struct Occupancy {
  std::string name;
  int64_t offset = 0;
  int64_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
  bool temporary = false;  // it is the task's own, and holds no result
};

// What a large product and a large copy reach on the machine that measured.
struct Roof {
  double flops_per_second = 0;
  double bytes_per_second = 0;
};

struct FunctionReport {
  std::string name;
  std::string target;
  std::vector<TaskReport> tasks = {};  // as TimeActions lists them
  std::vector<Occupancy> workspace = {};
  int64_t shared_bytes = 0;
  int64_t slot_bytes = 0;
  int slots = 0;
  int64_t constant_bytes = 0;
  std::string tune_command = {};

  double seconds = 0;           // 0 if it was not timed
  std::string conditions = {};  // of the timing, or why there was none
  Roof roof = {};

  // The sum of one figure over the tasks.
  double Total(double TaskReport::* figure) const {
    double total = 0;
    for (const TaskReport& task : tasks) total += task.*figure;
    return total;
  }
};

}  // namespace kiln

#endif  // KILN_GENERATOR_REPORT_REPORT_H_
