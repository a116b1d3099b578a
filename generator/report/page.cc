#include "generator/report/page.h"

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "generator/report/figures.h"
#include "generator/run/timing.h"

namespace kiln {
namespace {

using absl::StrAppendFormat;

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>kiln report</title>
<style>
:root { color-scheme: light dark; --faint: #8883; --soft: #888 }
body { font: 14px/1.5 system-ui, sans-serif; max-width: 1090px; margin: 2em auto; padding: 0 1em }
h2 { margin: 2em 0 .3em; border-bottom: 1px solid var(--faint) }
h2 small, p.note { color: var(--soft); font-weight: normal }
p { margin: .3em 0 }
table { border-collapse: collapse }
td, th { text-align: left; padding: .15em 2em .15em 0 }
pre { overflow: auto; max-height: 30em; background: #8881; padding: .6em; font-size: 12px }
summary { cursor: pointer; overflow-wrap: anywhere }
details details, details p { margin-left: 1.2em }
.pair { display: flex; flex-wrap: wrap; gap: 0 30px }
.pair > div { max-width: 530px }
svg { max-width: 100%; font-size: 12px; fill: currentColor }
.name { font-family: ui-monospace, monospace }
.head { font-weight: bold } .end { text-anchor: end } .middle { text-anchor: middle }
.row { fill: transparent } a:hover .row { fill: var(--faint) }
svg a { color: inherit }
.edge { fill: none; stroke: var(--soft) } .grid { stroke: var(--faint) }
.roof { stroke: var(--soft); stroke-width: 2 } .dot { opacity: .6 }
.default { color: #d9730d } .record { color: #1f9d6b } .fixed { color: #3a7bd5 }
.product { color: #7a4fd1 } .reduction { color: #2aa6b8 } .map { color: #aab } .other { color: #c94f7c }
rect, circle, text { fill: currentColor }
.buffer { color: #3a7bd555; stroke: #3a7bd5 }
</style>
<h1>kiln report</h1>
)";

// Unrolled code can have lines that no one would read to the end.
std::string Listing(std::string_view title, std::string_view text, bool open) {
  constexpr size_t kLongestLine = 240;
  std::string lines;
  for (const std::string_view line :
       absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&lines, Escape(line.substr(0, kLongestLine)),
                    line.size() > kLongestLine ? " ...\n" : "\n");
  }
  return absl::StrFormat(
      "<details%s><summary>%s</summary><pre>%s</pre></details>",
      open ? " open" : "", title, lines);
}

std::string Untuned(const FunctionReport& function) {
  int count = 0;
  double seconds = 0;
  double total = 0;
  for (const TaskReport& task : function.tasks) {
    total += task.seconds;
    if (task.source != "default") continue;
    ++count;
    seconds += task.seconds;
  }
  std::string text =
      absl::StrCat(count, " of ", function.tasks.size(), " tasks");
  if (total > 0)
    StrAppendFormat(&text, ", %.0f%% of the time", 100 * seconds / total);
  return text;
}

std::string TaskDetails(const FunctionReport& function, size_t i,
                        const std::string& anchor) {
  const TaskReport& task = function.tasks[i];
  // A link to something inside a closed `details` opens it.
  std::string html = absl::StrFormat(
      R"(<details><summary><span class="name">%s</span> <span class="%s">%s</span>)"
      R"(</summary><p id="%s-%d">%s Its key is <code>%s</code>.</p>)",
      Escape(task.name), task.source, task.source, anchor, i,
      Escape(task.reason), task.key);
  html += Listing("Stages", task.definition, false) +
          Listing("Schedule", task.schedule, true);
  if (task.code_of == i)
    return html + Listing("Loops", task.loops, false) + "</details>\n";
  StrAppendFormat(
      &html,
      R"(<p>It shares the loops of <a href="#%s-%d">%s</a>.</p></details>)",
      anchor, task.code_of, Escape(function.tasks[task.code_of].name));
  return html;
}

std::string Section(const FunctionReport& function, const std::string& anchor) {
  std::string html = absl::StrFormat(
      R"(<h2 id="%s">%s <small>on %s</small></h2><p>%s%s</p><p class="note">Stages: )"
      R"(<span class="product">&#9632;</span> product <span class="reduction">&#9632;</span> )"
      R"(reduction <span class="map">&#9632;</span> map <span class="other">&#9632;</span> )"
      R"(scan, scatter or sort. Click a task for its schedule and loops.</p>%s<div class="pair">)",
      anchor, Escape(function.name), function.target,
      function.seconds > 0
          ? absl::StrCat("<b>", FormatSeconds(function.seconds), "</b>")
          : "",
      Escape(function.conditions), GraphFigure(function, anchor));
  if (const std::string roofline = RooflineFigure(function, anchor);
      !roofline.empty()) {
    StrAppendFormat(
        &html,
        R"(<div><h3>Roofline</h3>%s<p class="note">Larger dots take longer. The roof is a large )"
        "product (%.0f GFLOP/s) and a large copy (%.0f GB/s), timed here. Data "
        "in cache, "
        "integers and Winograd can pass it.</p></div>",
        roofline, function.flops_per_second * 1e-9,
        function.bytes_per_second * 1e-9);
  }
  StrAppendFormat(
      &html,
      R"(<div><h3>Workspace</h3>%s<p class="note">%s between tasks, and %s of scratch )"
      "for each of %d threads.</p></div></div><h3>Tasks</h3>\n",
      function.shared_bytes > 0 ? WorkspaceFigure(function) : "",
      FormatBytes(static_cast<double>(function.shared_bytes)),
      FormatBytes(static_cast<double>(function.slot_bytes)), function.slots);
  for (size_t i = 0; i < function.tasks.size(); ++i)
    html += TaskDetails(function, i, anchor);
  return html;
}

}  // namespace

std::string ReportPage(const std::vector<FunctionReport>& functions) {
  std::string index = "<table><tr><th>Function<th>Target<th>Time<th>Untuned\n";
  std::string sections;
  for (size_t i = 0; i < functions.size(); ++i) {
    const FunctionReport& function = functions[i];
    const std::string anchor = absl::StrCat("f", i);
    StrAppendFormat(
        &index, "<tr><td><a href=\"#%s\">%s</a><td>%s<td>%s<td>%s\n", anchor,
        Escape(function.name), function.target,
        function.seconds > 0 ? FormatSeconds(function.seconds) : "-",
        Untuned(function));
    sections += Section(function, anchor);
  }
  return absl::StrCat(kHead, index, "</table>\n", sections, "</html>\n");
}

}  // namespace kiln
