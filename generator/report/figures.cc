#include "generator/report/figures.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "generator/report/text.h"
#include "generator/run/timing.h"

namespace kiln {
namespace {

using absl::StrFormat;

// The edges of a chart's plot. Its labels lie around them.
constexpr double kLeft = 66;
constexpr double kRight = 580;
constexpr double kTop = 10;
constexpr double kBottom = 250;

std::string Text(double x, double y, std::string_view text,
                 std::string_view style) {
  return StrFormat(R"(<text x="%.1f" y="%.1f" class="%s">%s</text>)", x, y,
                   style, Escape(text));
}

std::string Line(double x0, double y0, double x1, double y1,
                 std::string_view style) {
  return StrFormat(R"(<path d="M%.1f %.1fL%.1f %.1f" class="%s"/>)", x0, y0, x1,
                   y1, style);
}

std::string LeftTick(double y, std::string_view label) {
  return Line(kLeft, y, kRight, y, "grid") +
         Text(kLeft - 6, y + 4, label, "end");
}

std::string BottomTick(double x, std::string_view label) {
  return Line(x, kTop, x, kBottom, "grid") +
         Text(x, kBottom + 15, label, "middle");
}

std::string Link(std::string_view anchor, size_t task, std::string_view tip,
                 std::string_view shape) {
  return StrFormat(R"(<a href="#%s-%d"><title>%s</title>%s</a>)", anchor, task,
                   Escape(tip), shape);
}

std::string Chart(std::string_view title, std::string_view x_axis,
                  const std::string& body) {
  return StrFormat(
      R"(<svg class="chart" viewBox="0 0 %g %g" role="img" aria-label="%s">%s%s</svg>)",
      kRight + 20, kBottom + 38, title, body,
      Text((kLeft + kRight) / 2, kBottom + 33, x_axis, "middle"));
}

// Whole powers of ten, which hold some values, along a stretch of the figure.
class LogAxis {
 public:
  LogAxis(const std::vector<double>& values, double from, double to)
      : low_(Power(std::ranges::min(values))),
        high_(Power(std::ranges::max(values)) + 1),
        from_(from),
        to_(to) {}

  double At(double value) const {
    return from_ + (to_ - from_) * (std::log10(value) - low_) / (high_ - low_);
  }
  std::vector<double> Ticks() const {
    std::vector<double> ticks;
    for (int power = low_; power <= high_; ++power) {
      ticks.push_back(std::pow(10.0, power));
    }
    return ticks;
  }

 private:
  static int Power(double value) {
    return static_cast<int>(std::floor(std::log10(value)));
  }

  int low_;
  int high_;
  double from_;
  double to_;
};

}  // namespace

std::string WorkspaceFigure(const FunctionReport& function,
                            std::string_view anchor) {
  constexpr size_t kMostTicks = 12;
  if (function.workspace.empty()) return "";
  const size_t tasks = function.tasks.size();
  const auto bytes = static_cast<double>(function.shared_bytes);
  const double column = (kRight - kLeft) / static_cast<double>(tasks);
  const auto x = [&](size_t task) {
    return kLeft + column * static_cast<double>(task);
  };
  const auto y = [&](double offset) {
    return kBottom - (kBottom - kTop) * offset / bytes;
  };
  std::string body;
  for (const double offset : {0.0, bytes / 2, bytes}) {
    body += LeftTick(y(offset), FormatBytes(offset));
  }
  for (size_t i = 0; i < tasks; i += 1 + (tasks - 1) / kMostTicks) {
    body += BottomTick(x(i) + column / 2, absl::StrCat(i + 1));
  }
  for (const Occupancy& use : function.workspace) {
    const auto size = static_cast<double>(use.bytes);
    body += Link(
        anchor, use.first, use.name + ": " + FormatBytes(size),
        StrFormat(
            R"(<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" class="block %s"/>)",
            x(use.first), y(static_cast<double>(use.offset) + size),
            x(use.last + 1) - x(use.first), std::max(kBottom - y(size), 0.5),
            use.temporary ? "map" : "product"));
  }
  return Chart("The workspace over time", "Task", body);
}

std::string RooflineFigure(const FunctionReport& function,
                           std::string_view anchor) {
  const auto plotted = [](const TaskReport& task) {
    return task.seconds > 0 && task.flops > 0;
  };
  if (std::ranges::none_of(function.tasks, plotted)) return "";
  const auto [peak, bandwidth] = function.roof;
  std::vector<double> intensities = {peak / bandwidth};
  std::vector<double> rates = {peak};
  for (const TaskReport& task : function.tasks) {
    if (!plotted(task)) continue;
    intensities.push_back(task.flops / task.bytes);
    rates.push_back(task.flops / task.seconds);
  }
  const LogAxis x(intensities, kLeft, kRight);
  const double least = x.Ticks().front();
  rates.push_back(least * bandwidth);
  const LogAxis y(rates, kBottom, kTop);

  std::string body = StrFormat(
      R"svg(<text class="middle" transform="translate(14 %g) rotate(-90)">GFLOP/s</text>)svg",
      (kTop + kBottom) / 2);
  for (const double tick : x.Ticks()) {
    body += BottomTick(x.At(tick), absl::StrCat(tick));
  }
  for (const double tick : y.Ticks()) {
    body += LeftTick(y.At(tick), absl::StrCat(tick / 1e9));
  }
  const double ridge = x.At(peak / bandwidth);
  body += Line(kLeft, y.At(least * bandwidth), ridge, y.At(peak), "limit") +
          Line(ridge, y.At(peak), kRight, y.At(peak), "limit");
  const double total = function.Total(&TaskReport::seconds);
  for (size_t i = 0; i < function.tasks.size(); ++i) {
    const TaskReport& task = function.tasks[i];
    if (!plotted(task)) continue;
    const double rate = task.flops / task.seconds;
    body += Link(
        anchor, i,
        StrFormat("%d. %s: %s, %s", i + 1, task.name,
                  FormatSeconds(task.seconds), FormatAmount(rate, "FLOP/s")),
        StrFormat(R"(<circle cx="%.1f" cy="%.1f" r="%.1f" class="dot %s"/>)",
                  x.At(task.flops / task.bytes), y.At(rate),
                  2.5 + 10 * std::sqrt(task.seconds / total), task.source));
  }
  return Chart("Roofline", "FLOP for each byte", body);
}

}  // namespace kiln
