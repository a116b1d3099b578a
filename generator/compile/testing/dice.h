#ifndef KILN_GENERATOR_COMPILE_TESTING_DICE_H_
#define KILN_GENERATOR_COMPILE_TESTING_DICE_H_

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

namespace kiln {

// Draws that are the same on every machine for one seed.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  size_t Below(size_t n) { return engine_() % n; }
  template <typename T>
  T Of(const std::vector<T>& options) {
    return options[Below(options.size())];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_TESTING_DICE_H_
