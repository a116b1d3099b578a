#ifndef KILN_GENERATOR_REPORT_LANES_H_
#define KILN_GENERATOR_REPORT_LANES_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

// A graph drawn in the margin of a list, with a node in each row. Each row has
// its own SVG, so rows can open and close without a script.
class Lanes {
 public:
  // Row i reads the earlier rows producers[i].
  explicit Lanes(const std::vector<std::vector<size_t>>& producers);

  int width() const;
  // The node of a row, in the CSS class `style`, and the edges that meet it or
  // pass by.
  std::string Node(size_t row, std::string_view style) const;
  // The edges that go on below a row, stretched to any height.
  std::string Below(size_t row) const;

 private:
  // The sets have a bit for each lane.
  struct Row {
    int lane = 0;
    unsigned arriving = 0;
    unsigned passing = 0;
    bool read = false;
  };

  std::vector<Row> rows_;
  int lanes_ = 1;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_REPORT_LANES_H_
