#ifndef KILN_GENERATOR_REPORT_REPORT_H_
#define KILN_GENERATOR_REPORT_REPORT_H_

// What a report says of one function on one target.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "generator/compile/scheduler.h"
#include "generator/compile/target.h"
#include "generator/compile/task_graph.h"
#include "ir/program.h"
#include "ir/visit.h"

namespace kiln {

struct StageReport {
  std::string name;
  std::string kind;  // "product", "reduction", "map" or "other"
};

struct TaskReport {
  std::string name;
  std::string key;
  std::string source;  // as the manifest has it
  std::string reason;  // why that is the source
  std::vector<StageReport> stages = {};
  std::vector<size_t> producers = {};  // earlier tasks whose results it reads
  std::string definition = {};
  std::string schedule = {};
  std::string loops = {};
  size_t code_of = 0;  // the first task with the same code, which has `loops`

  // For one run of it. The bytes are its inputs, weights and outputs.
  double flops = 0;
  double bytes = 0;
  // In one call of the function, if that was timed.
  double seconds = 0;
  int64_t runs = 0;
};

// A part of the workspace, and the tasks between which it is in use.
struct Occupancy {
  std::string name;
  int64_t offset = 0;
  int64_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
};

struct FunctionReport {
  std::string name;
  std::string target;
  std::vector<TaskReport> tasks = {};
  std::vector<Occupancy> workspace = {};
  int64_t shared_bytes = 0;
  int64_t slot_bytes = 0;
  int slots = 0;

  double seconds = 0;      // 0 if it was not timed
  std::string conditions;  // of the timing, or why there was none
  // What a large product and a large copy reach on the same machine.
  double flops_per_second = 0;
  double bytes_per_second = 0;
};

// All but the times. `program` was compiled from `graph` by `scheduler`.
FunctionReport Describe(const TaskGraph& graph, const Program& program,
                        const Target& target, Scheduler& scheduler,
                        const Substitution& sizes);

}  // namespace kiln

#endif  // KILN_GENERATOR_REPORT_REPORT_H_
