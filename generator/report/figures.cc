#include "generator/report/figures.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "generator/run/timing.h"

namespace kiln {
namespace {

using absl::StrAppendFormat;
using absl::StrFormat;

std::string Svg(double width, double height, std::string_view label,
                const std::string& body) {
  return StrFormat(
      R"(<svg viewBox="0 0 %g %g" width="%g" role="img" aria-label="%s">%s</svg>)",
      width, height, width, label, body);
}

std::string Text(double x, double y, std::string_view text,
                 std::string_view style = "") {
  return StrFormat(R"(<text x="%.1f" y="%.1f" class="%s">%s</text>)", x, y,
                   style, Escape(text));
}

std::string Box(double x, double y, double width, double height,
                std::string_view style, std::string_view tip) {
  return StrFormat(
      R"(<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" rx="2" class="%s">)"
      "<title>%s</title></rect>",
      x, y, width, height, style, Escape(tip));
}

std::string Line(double x0, double y0, double x1, double y1,
                 std::string_view style) {
  return StrFormat(R"(<path d="M%.1f %.1fL%.1f %.1f" class="%s"/>)", x0, y0, x1,
                   y1, style);
}

// Exporters give names long common beginnings, so the end tells more.
std::string ShortName(const TaskReport& task) {
  constexpr size_t kLongest = 50;
  const std::string name = task.name.substr(task.name.find('/') + 1);
  return name.size() <= kLongest
             ? name
             : "..." + name.substr(name.size() - kLongest + 3);
}

double FlopsPerSecond(const TaskReport& task) {
  return task.flops * static_cast<double>(task.runs) / task.seconds;
}

// Whole powers of ten, which hold some values, along a stretch of the figure.
class LogAxis {
 public:
  LogAxis(const std::vector<double>& values, double from, double to)
      : low_(
            static_cast<int>(std::floor(std::log10(std::ranges::min(values))))),
        high_(
            static_cast<int>(std::floor(std::log10(std::ranges::max(values)))) +
            1),
        from_(from),
        to_(to) {}

  double At(double value) const {
    return from_ + (to_ - from_) * (std::log10(value) - low_) / (high_ - low_);
  }
  std::vector<double> Ticks() const {
    std::vector<double> ticks;
    for (int power = low_; power <= high_; ++power)
      ticks.push_back(std::pow(10.0, power));
    return ticks;
  }

 private:
  int low_;
  int high_;
  double from_;
  double to_;
};

}  // namespace

std::string Escape(std::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string FormatBytes(double bytes) {
  if (bytes < 1024) return StrFormat("%.0f B", bytes);
  return bytes < 1 << 20 ? StrFormat("%.1f KiB", bytes / 1024)
                         : StrFormat("%.1f MiB", bytes / (1 << 20));
}

std::string GraphFigure(const FunctionReport& function,
                        std::string_view anchor) {
  constexpr double kRow = 22;
  constexpr double kNode = 50;
  constexpr double kStages = 440;
  constexpr double kStagesWidth = 150;
  constexpr double kBar = 670;
  constexpr double kBarWidth = 200;
  const auto middle = [](size_t row) {
    return kRow * (static_cast<double>(row) + 1.5);
  };
  double slowest = 0;
  double total = 0;
  for (const TaskReport& task : function.tasks) {
    slowest = std::max(slowest, task.seconds);
    total += task.seconds;
  }
  std::string edges;
  std::string rows = Text(kNode + 12, 14, "Task", "head") +
                     Text(kStages, 14, "Fused stages", "head") +
                     Text(kBar - 74, 14, "Schedule", "head") +
                     (total > 0 ? Text(kBar, 14, "Time", "head") : "");
  for (size_t i = 0; i < function.tasks.size(); ++i) {
    const TaskReport& task = function.tasks[i];
    const double y = middle(i);
    for (const size_t from : task.producers) {
      const double bulge =
          std::min(22 * std::log2(static_cast<double>(i - from)), 60.0);
      StrAppendFormat(&edges,
                      R"(<path d="M%g %gC%g %g %g %g %g %g" class="edge"/>)",
                      kNode, middle(from), kNode - bulge, middle(from),
                      kNode - bulge, y, kNode, y);
    }
    StrAppendFormat(
        &rows,
        R"(<a href="#%s-%d">%s<circle cx="%g" cy="%g" r="4" class="%s"/>%s)",
        anchor, i, Box(kNode + 8, y - kRow / 2, 1030, kRow, "row", task.name),
        kNode, y, task.source,
        Text(kNode + 12, y + 4, ShortName(task), "name"));
    const double step =
        std::min(12.0, kStagesWidth / static_cast<double>(task.stages.size()));
    for (double x = kStages; const StageReport& stage : task.stages) {
      rows += Box(x, y - 5, step * 0.85, 10, stage.kind,
                  stage.name + ": " + stage.kind);
      x += step;
    }
    rows += Text(kBar - 74, y + 4, task.source, task.source);
    if (task.seconds > 0) {
      const double width = std::max(kBarWidth * task.seconds / slowest, 1.0);
      std::string label = StrFormat("%s, %.1f%%", FormatSeconds(task.seconds),
                                    100 * task.seconds / total);
      if (task.flops > 0)
        StrAppendFormat(&label, ", %.0f GFLOP/s", FlopsPerSecond(task) * 1e-9);
      rows += Box(kBar, y - 6, width, 12, task.source, label) +
              Text(kBar + width + 6, y + 4, label);
    }
    rows += "</a>";
  }
  return Svg(1090, middle(function.tasks.size()), "The tasks, in order",
             edges + rows);
}

std::string WorkspaceFigure(const FunctionReport& function) {
  constexpr double kLeft = 70;
  constexpr double kWidth = 440;
  constexpr double kBottom = 270;
  constexpr double kHeight = 260;
  const auto tasks = static_cast<double>(function.tasks.size());
  const auto bytes = static_cast<double>(function.shared_bytes);
  std::string body =
      Line(kLeft, kBottom, kLeft + kWidth, kBottom, "grid") +
      Line(kLeft, kBottom, kLeft, kBottom - kHeight, "grid") +
      Text(kLeft - 6, kBottom, "0", "end") +
      Text(kLeft - 6, kBottom - kHeight + 8, FormatBytes(bytes), "end") +
      Text(kLeft + kWidth / 2, kBottom + 32, "tasks, in order", "middle");
  for (const Occupancy& use : function.workspace) {
    const auto size = static_cast<double>(use.bytes);
    body += Box(
        kLeft + kWidth * static_cast<double>(use.first) / tasks,
        kBottom - kHeight * (static_cast<double>(use.offset) + size) / bytes,
        kWidth * static_cast<double>(use.last - use.first + 1) / tasks,
        kHeight * size / bytes, "buffer", use.name + ": " + FormatBytes(size));
  }
  return Svg(530, 310, "The workspace's buffers over time", body);
}

std::string RooflineFigure(const FunctionReport& function,
                           std::string_view anchor) {
  constexpr double kLeft = 50;
  constexpr double kRight = 510;
  constexpr double kTop = 10;
  constexpr double kBottom = 270;
  const auto plotted = [](const TaskReport& task) {
    return task.seconds > 0 && task.flops > 0;
  };
  if (std::ranges::none_of(function.tasks, plotted)) return "";
  const double peak = function.flops_per_second * 1e-9;
  const double bandwidth = function.bytes_per_second * 1e-9;
  std::vector<double> intensities = {peak / bandwidth};
  std::vector<double> rates = {peak};
  for (const TaskReport& task : function.tasks) {
    if (!plotted(task)) continue;
    intensities.push_back(task.flops / task.bytes);
    rates.push_back(FlopsPerSecond(task) * 1e-9);
  }
  const LogAxis x(intensities, kLeft, kRight);
  const double least = x.Ticks().front();
  rates.push_back(least * bandwidth);
  const LogAxis y(rates, kBottom, kTop);

  std::string body = Text((kLeft + kRight) / 2, kBottom + 32,
                          "FLOP for each byte; GFLOP/s upwards", "middle");
  for (const double tick : x.Ticks()) {
    body += Line(x.At(tick), kTop, x.At(tick), kBottom, "grid") +
            Text(x.At(tick), kBottom + 15, absl::StrCat(tick), "middle");
  }
  for (const double tick : y.Ticks()) {
    body += Line(kLeft, y.At(tick), kRight, y.At(tick), "grid") +
            Text(kLeft - 6, y.At(tick) + 4, absl::StrCat(tick), "end");
  }
  const double ridge = x.At(peak / bandwidth);
  body += Line(kLeft, y.At(least * bandwidth), ridge, y.At(peak), "roof") +
          Line(ridge, y.At(peak), kRight, y.At(peak), "roof");
  for (size_t i = 0; i < function.tasks.size(); ++i) {
    const TaskReport& task = function.tasks[i];
    if (!plotted(task)) continue;
    StrAppendFormat(
        &body,
        R"(<a href="#%s-%d"><circle cx="%.1f" cy="%.1f" r="%.1f" class="dot %s">)"
        "<title>%s</title></circle></a>",
        anchor, i, x.At(task.flops / task.bytes),
        y.At(FlopsPerSecond(task) * 1e-9),
        2 + 12 * std::sqrt(std::min(task.seconds / function.seconds, 1.0)),
        task.source, Escape(task.name));
  }
  return Svg(530, 310, "Roofline", body);
}

}  // namespace kiln
