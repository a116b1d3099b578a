#include "generator/report/page.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "generator/report/figures.h"
#include "generator/report/style.h"
#include "generator/report/task_list.h"
#include "generator/report/text.h"
#include "generator/run/timing.h"

namespace kiln {
namespace {

using absl::StrAppendFormat;
using absl::StrCat;
using absl::StrFormat;

std::string Bytes(int64_t bytes) {
  return FormatBytes(static_cast<double>(bytes));
}

std::string Key(std::string_view style, std::string_view text) {
  return StrFormat(R"(<span class="key %s">%s</span>)", style, text);
}

auto CountOf(const FunctionReport& function, std::string_view source) {
  return std::ranges::count(function.tasks, source, &TaskReport::source);
}

// The part of the time that has its schedules from `source`, in percent. If
// nothing was timed, that of the tasks.
double ShareOf(const FunctionReport& function, std::string_view source) {
  const bool timed = function.Total(&TaskReport::seconds) > 0;
  double part = 0;
  double total = 0;
  for (const TaskReport& task : function.tasks) {
    const double weight = timed ? task.seconds : 1;
    total += weight;
    if (task.source == source) part += weight;
  }
  return total > 0 ? 100 * part / total : 0;
}

// "3 of 5 tasks".
std::string Untuned(const FunctionReport& function) {
  const auto untuned = CountOf(function, "default");
  const auto all =
      untuned + CountOf(function, "record") + CountOf(function, "fixed");
  return StrCat(untuned, " of ", all, all == 1 ? " task" : " tasks");
}

std::string UntunedTime(const FunctionReport& function) {
  if (function.seconds == 0) return "";
  return StrFormat("%.0f%% of the time", ShareOf(function, "default"));
}

std::string Time(const FunctionReport& function) {
  return function.seconds > 0 ? FormatSeconds(function.seconds) : "not timed";
}

std::string Card(std::string_view title, std::string_view value,
                 std::string_view note) {
  return StrFormat("<div>%s<b>%s</b>%s</div>", title, value, Escape(note));
}

std::string Cards(const FunctionReport& function) {
  const double flops = function.Total(&TaskReport::flops);
  return StrCat(
      R"(<div class="cards">)",
      Card("Time", Time(function), function.conditions),
      flops == 0 ? ""
                 : Card("Arithmetic", FormatAmount(flops, "FLOP"),
                        function.seconds > 0
                            ? FormatAmount(flops / function.seconds, "FLOP/s")
                            : ""),
      Card("Untuned", Untuned(function), UntunedTime(function)),
      Card("Workspace",
           Bytes(function.shared_bytes + function.slots * function.slot_bytes),
           StrCat("and ", Bytes(function.constant_bytes), " of constants")),
      "</div>");
}

// A bar that splits the time by where the schedules came from.
std::string Sources(const FunctionReport& function) {
  std::string bar;
  std::string keys;
  for (const std::string_view source :
       {"record", "fixed", "default", "extern", "copy"}) {
    if (CountOf(function, source) == 0) continue;
    StrAppendFormat(&bar, R"(<i class="%s" style="width:%.1f%%"></i>)", source,
                    ShareOf(function, source));
    keys += Key(source, StrCat(source, ": ", CountOf(function, source)));
  }
  std::string html =
      StrFormat(R"(<div class="split">%s</div><p>%s)", bar, keys);
  if (CountOf(function, "default") > 0) {
    StrAppendFormat(
        &html,
        R"(<span class="note">To tune, run the library's <code>.tune</code> )"
        "target, or <code>%s</code></span>",
        Escape(function.tune_command));
  }
  return html + "</p>";
}

std::string Roofline(const FunctionReport& function, std::string_view anchor) {
  if (function.seconds == 0) return "";
  return StrFormat(
      R"(<div><h3>Roofline</h3>%s<p class="note">The roof is a large product (%s) and )"
      "a large copy (%s), timed here. Data in cache, integers and Winograd can "
      "pass it. Only products count as arithmetic, and only tasks that have "
      "them are plotted; larger dots take longer.</p></div>",
      RooflineFigure(function, anchor),
      FormatAmount(function.roof.flops_per_second, "FLOP/s"),
      FormatAmount(function.roof.bytes_per_second, "B/s"));
}

std::string Workspace(const FunctionReport& function, std::string_view anchor) {
  const std::string figure = WorkspaceFigure(function, anchor);
  std::string note =
      figure.empty()
          ? "No tensor goes through it."
          : StrCat(Key("product", "between tasks"), Key("map", "within one"),
                   Bytes(function.shared_bytes), " is shared.");
  if (function.slot_bytes > 0) {
    StrAppendFormat(&note, " There is also %s of scratch for %s.",
                    Bytes(function.slot_bytes),
                    function.slots == 1
                        ? "one thread"
                        : StrCat("each of ", function.slots, " threads"));
  }
  return StrFormat(R"(<div><h3>Workspace</h3>%s<p class="note">%s</p></div>)",
                   figure, note);
}

std::string Section(const FunctionReport& function, const std::string& anchor) {
  return StrCat(
      StrFormat(R"(<section id="%s"><h2>%s <small>on %s</small></h2>)", anchor,
                Escape(function.name), function.target),
      Cards(function), Sources(function), Rankings(function, anchor),
      R"(<h3>Graph</h3><p class="note">)", Key("product", "product"),
      Key("reduction", "reduction"), Key("map", "map"),
      Key("other", "scan, scatter or sort"),
      "Click a task for its stages, schedule and loops.</p>\n",
      TaskList(function, anchor), R"(<div class="pair">)",
      Roofline(function, anchor), Workspace(function, anchor),
      "</div></section>\n");
}

}  // namespace

std::string ReportPage(const std::vector<FunctionReport>& functions) {
  std::string index =
      R"(<table><tr><th>Function<th>Target<th>Time<th colspan="2">Untuned)";
  std::string sections;
  for (size_t i = 0; i < functions.size(); ++i) {
    const FunctionReport& function = functions[i];
    const std::string anchor = StrCat("f", i);
    StrAppendFormat(&index,
                    "\n<tr><td><a href=\"#%s\">%s</a><td>%s<td>%s<td>%s<td>%s",
                    anchor, Escape(function.name), function.target,
                    Time(function), Untuned(function), UntunedTime(function));
    sections += Section(function, anchor);
  }
  return StrFormat(
      R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8">
<title>%s: kiln report</title>
<style>%s</style>
<h1>kiln report</h1>
%s%s</html>
)",
      Escape(functions.front().name), kReportStyle,
      functions.size() > 1 ? index + "</table>\n" : "", sections);
}

}  // namespace kiln
