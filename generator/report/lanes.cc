#include "generator/report/lanes.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"

namespace kiln {
namespace {

// Any further edges share the last lane.
constexpr int kMostLanes = 12;
constexpr int kPitch = 12;
constexpr int kHeight = 24;  // that of `.row` in the style sheet

int Middle(int lane) { return lane * kPitch + kPitch / 2; }

unsigned Only(int lane) { return 1U << lane; }

std::string Verticals(unsigned lanes) {
  std::string path;
  for (int lane = 0; lane < kMostLanes; ++lane) {
    if (lanes & Only(lane)) {
      absl::StrAppendFormat(&path, "M%d 0V%d", Middle(lane), kHeight);
    }
  }
  return path;
}

}  // namespace

Lanes::Lanes(const std::vector<std::vector<size_t>>& producers)
    : rows_(producers.size()) {
  std::vector<size_t> last_reader(rows_.size());
  for (size_t i = 0; i < rows_.size(); ++i) {
    for (const size_t from : producers[i]) last_reader[from] = i;
  }
  std::vector<size_t> busy_until(kMostLanes);
  for (size_t i = 0; i < rows_.size(); ++i) {
    Row& row = rows_[i];
    for (const size_t from : producers[i]) {
      row.arriving |= Only(rows_[from].lane);
    }
    for (int lane = 0; lane < kMostLanes; ++lane) {
      if (busy_until[lane] > i) row.passing |= Only(lane);
    }
    while (row.lane + 1 < kMostLanes && (row.passing & Only(row.lane))) {
      ++row.lane;
    }
    row.read = last_reader[i] > i;
    busy_until[row.lane] = std::max(busy_until[row.lane], last_reader[i]);
    lanes_ = std::max(lanes_, row.lane + 1);
  }
}

int Lanes::width() const { return lanes_ * kPitch; }

std::string Lanes::Node(size_t row, std::string_view style) const {
  const auto& [own, arriving, passing, read] = rows_[row];
  std::string path = Verticals(passing);
  for (int lane = 0; lane < lanes_; ++lane) {
    if (!(arriving & Only(lane))) continue;
    absl::StrAppendFormat(&path, "M%1$d 0Q%1$d %2$d %3$d %2$d", Middle(lane),
                          kHeight / 2, Middle(own));
  }
  if (read) {
    absl::StrAppendFormat(&path, "M%d %dV%d", Middle(own), kHeight / 2,
                          kHeight);
  }
  return absl::StrFormat(
      R"(<svg width="%d" height="%d"><path class="edge" d="%s"/>)"
      R"(<circle class="%s" cx="%d" cy="%d" r="4"/></svg>)",
      width(), kHeight, path, style, Middle(own), kHeight / 2);
}

std::string Lanes::Below(size_t row) const {
  const Row& above = rows_[row];
  return absl::StrFormat(
      R"(<svg class="below" width="%1$d" viewBox="0 0 %1$d %2$d" )"
      R"(preserveAspectRatio="none"><path class="edge" d="%3$s"/></svg>)",
      width(), kHeight,
      Verticals(above.passing | (above.read ? Only(above.lane) : 0)));
}

}  // namespace kiln
