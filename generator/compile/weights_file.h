#ifndef KILN_GENERATOR_COMPILE_WEIGHTS_FILE_H_
#define KILN_GENERATOR_COMPILE_WEIGHTS_FILE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/array.h"
#include "ir/program.h"

namespace kiln {

// The file of runtime/kiln_weights_file.h, while programs hand their weights to
// it. Where each lies follows from origins and never from values.
class WeightsFile {
 public:
  // Moves the replaceable constants of `program` to a section. The program
  // gains a first buffer, which is the start of that section.
  void Take(Program& program, size_t section);

  // Differs unless the two files hold the same tensors in the same places.
  uint64_t Layout() const;
  std::string Contents() const;

 private:
  struct Section {
    std::vector<Array> arrays;
    std::map<uint64_t, int64_t> offsets;  // by identity
    int64_t bytes = 0;

    int64_t Add(const Array& array);
  };

  std::vector<Section> sections_;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_WEIGHTS_FILE_H_
