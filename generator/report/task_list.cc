#include "generator/report/task_list.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "generator/report/lanes.h"
#include "generator/report/text.h"
#include "generator/run/timing.h"

namespace kiln {
namespace {

using absl::StrAppendFormat;
using absl::StrFormat;

constexpr size_t kMostOpenTasks = 2;
constexpr size_t kRankedTasks = 5;
// A task is called slow below this share of the roof's speed, if it takes more
// than this share of the function's time.
constexpr double kSlowSpeed = 0.5;
constexpr double kNotableTime = 0.01;

// `Item` is a task or a tensor.
template <typename Item>
Lanes LanesOf(const std::vector<Item>& items) {
  std::vector<std::vector<size_t>> producers(items.size());
  std::ranges::transform(items, producers.begin(), &Item::producers);
  return Lanes(producers);
}

template <typename Item>
std::vector<std::string> ShortNames(const std::vector<Item>& items) {
  std::vector<std::string> names(items.size());
  std::ranges::transform(items, names.begin(), &Item::name);
  return Abbreviate(names);
}

std::string Cell(std::string_view style, std::string_view text,
                 std::string_view tip = "") {
  return StrFormat(R"(<span class="%s"%s>%s</span>)", style,
                   tip.empty() ? "" : StrFormat(R"( title="%s")", Escape(tip)),
                   Escape(text));
}

// Unrolled code can have lines that no one would read to the end.
std::string Code(std::string_view text) {
  constexpr size_t kLongestLine = 400;
  std::string lines;
  for (const std::string_view line :
       absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&lines, Escape(line.substr(0, kLongestLine)),
                    line.size() > kLongestLine ? " ...\n" : "\n");
  }
  return absl::StrCat("<pre>", lines, "</pre>");
}

std::string Fold(std::string_view title, std::string_view html) {
  return StrFormat("<details><summary>%s</summary>%s</details>", title, html);
}

std::string StageGraph(const std::vector<TensorReport>& tensors) {
  const Lanes lanes = LanesOf(tensors);
  const std::vector<std::string> names = ShortNames(tensors);
  std::string html;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const TensorReport& tensor = tensors[i];
    absl::StrAppend(&html, R"(<div class="row">)", lanes.Node(i, tensor.kind),
                    Cell("number", tensor.position),
                    Cell("name", names[i], tensor.name),
                    Cell("type", tensor.type, tensor.type),
                    Cell("kind " + tensor.kind, tensor.kind),
                    Cell("place", tensor.place, tensor.place), "</div>");
  }
  return html;
}

std::string StageSquares(const TaskReport& task) {
  std::string html = R"(<span class="stages">)";
  for (const TensorReport& tensor : task.tensors) {
    if (tensor.computed()) html += Cell(tensor.kind, "", tensor.name);
  }
  return html + "</span>";
}

// Writes rows for the tasks of one function.
class Rows {
 public:
  Rows(const FunctionReport& function, std::string_view anchor)
      : function_(function),
        anchor_(anchor),
        names_(ShortNames(function.tasks)),
        figure_(function.seconds > 0 ? &TaskReport::seconds
                                     : &TaskReport::flops),
        total_(function.Total(figure_)) {
    for (const TaskReport& task : function.tasks) {
      largest_ = std::max(largest_, task.*figure_);
    }
  }

  std::string Graph() const {
    const Lanes lanes = LanesOf(function_.tasks);
    std::string html = StrFormat(
        R"(<div class="graph" style="--lanes:%dpx"><div class="row head">%s</div>)",
        lanes.width(),
        absl::StrCat(Cell("margin", ""), Cell("number", ""),
                     Cell("name", "Task"), Cell("type", "Result"),
                     Cell("stages", "Fused stages"), Headings()));
    for (size_t i = 0; i < function_.tasks.size(); ++i) {
      const TaskReport& task = function_.tasks[i];
      // A link to something inside a closed `details` opens it.
      StrAppendFormat(
          &html,
          R"(<details class="task"%s><summary class="row">%s%s%s%s%s%s</summary>)"
          R"(<div class="body" id="%s-%d">%s%s</div></details>)"
          "\n",
          function_.tasks.size() <= kMostOpenTasks ? " open" : "",
          lanes.Node(i, task.source), Title(i),
          Cell("type", task.result, task.result), StageSquares(task),
          Cell("source " + task.source, task.source), Figures(task), anchor_, i,
          lanes.Below(i), Details(i));
    }
    return html + "</div>";
  }

  // The tasks with the highest scores, if those are positive.
  std::string Ranking(
      std::string_view title,
      absl::FunctionRef<double(const TaskReport&)> score) const {
    const std::vector<TaskReport>& tasks = function_.tasks;
    std::vector<size_t> order(tasks.size());
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [&](size_t i) { return score(tasks[i]) <= 0; });
    std::ranges::stable_sort(order, std::greater(),
                             [&](size_t i) { return score(tasks[i]); });
    order.resize(std::min(order.size(), kRankedTasks));
    if (order.empty()) return "";
    std::string html = StrFormat(R"(<div class="row head"><h3>%s</h3>%s</div>)",
                                 title, Headings());
    for (const size_t i : order) {
      StrAppendFormat(&html, R"(<a class="row" href="#%s-%d">%s%s%s</a>)",
                      anchor_, i, Title(i),
                      Cell("source " + tasks[i].source, tasks[i].source),
                      Figures(tasks[i]));
    }
    return html;
  }

  // The time that a slow task would save at the roof's speed; 0 for any other.
  double Loss(const TaskReport& task) const {
    const double least = SecondsAtRoof(task);
    const bool slow = least > 0 && least < kSlowSpeed * task.seconds &&
                      task.seconds > kNotableTime * total_;
    return slow ? task.seconds - least : 0;
  }

 private:
  bool timed() const { return figure_ == &TaskReport::seconds; }

  double SecondsAtRoof(const TaskReport& task) const {
    return std::max(task.flops / function_.roof.flops_per_second,
                    task.bytes / function_.roof.bytes_per_second);
  }

  // Of the schedule's source, and of what Figures gives.
  std::string Headings() const {
    return absl::StrCat(Cell("source", "Schedule"),
                        Cell("bar", timed() ? "Time" : "Arithmetic"),
                        Cell("amount", ""), Cell("share", "Share"),
                        Cell("rate", timed() ? "Rate" : "Memory"),
                        timed() ? Cell("roof", "Of roof") : "");
  }

  std::string Title(size_t i) const {
    const TaskReport& task = function_.tasks[i];
    return Cell("number", absl::StrCat(i + 1)) +
           Cell("name",
                task.runs == 1
                    ? names_[i]
                    : absl::StrCat(names_[i], " (", task.runs, " turns)"),
                task.name);
  }

  std::string Figures(const TaskReport& task) const {
    const double value = task.*figure_;
    std::string html =
        R"(<span class="bar"></span>)" + Cell("amount", "") + Cell("share", "");
    if (value > 0) {
      html =
          StrFormat(
              R"(<span class="bar"><i class="%s" style="width:%.1f%%"></i></span>)",
              task.source, 100 * value / largest_) +
          Cell("amount",
               timed() ? FormatSeconds(value) : FormatAmount(value, "FLOP")) +
          Cell("share", StrFormat("%.1f%%", 100 * value / total_));
    }
    if (!timed()) {
      return html + Cell("rate", task.bytes > 0 ? FormatBytes(task.bytes) : "");
    }
    if (value == 0 || task.bytes == 0) {
      return html + Cell("rate", "") + Cell("roof", "");
    }
    const double speed = SecondsAtRoof(task) / value;
    return html +
           Cell("rate", task.flops > 0
                            ? FormatAmount(task.flops / value, "FLOP/s")
                            : FormatAmount(task.bytes / value, "B/s")) +
           Cell(Loss(task) > 0 ? "roof slow" : "roof",
                StrFormat("%.0f%%", 100 * speed));
  }

  std::string Details(size_t i) const {
    const TaskReport& task = function_.tasks[i];
    if (task.key.empty()) return StrFormat("<p>%s</p>", Escape(task.reason));
    return StrFormat(
        R"(%s<p><b class="%s">Schedule: %s.</b> %s Its key is <code>%s</code>.</p>%s%s%s)",
        StageGraph(task.tensors), task.source, task.source, Escape(task.reason),
        task.key, Code(task.schedule),
        Fold("Definition", Code(task.definition)),
        task.code_of == i
            ? Fold("Loops", Code(task.loops))
            : StrFormat(
                  R"(<p>It shares the loops of <a href="#%s-%d">task %d</a>.</p>)",
                  anchor_, task.code_of, task.code_of + 1));
  }

  const FunctionReport& function_;
  std::string_view anchor_;
  std::vector<std::string> names_;
  double TaskReport::* figure_;  // what the bars show
  double total_;
  double largest_ = 0;
};

}  // namespace

std::string TaskList(const FunctionReport& function, std::string_view anchor) {
  return Rows(function, anchor).Graph();
}

std::string Rankings(const FunctionReport& function, std::string_view anchor) {
  if (function.seconds == 0 || function.tasks.size() <= 2 * kRankedTasks) {
    return "";
  }
  const Rows rows(function, anchor);
  return rows.Ranking("Longest",
                      [](const TaskReport& task) { return task.seconds; }) +
         rows.Ranking("Most time lost below the roof",
                      [&](const TaskReport& task) { return rows.Loss(task); });
}

}  // namespace kiln
