#ifndef KILN_GENERATOR_REPORT_FIGURES_H_
#define KILN_GENERATOR_REPORT_FIGURES_H_

// The report's SVG elements. Task i of `function` links to `#<anchor>-<i>`.

#include <string>
#include <string_view>

#include "generator/report/report.h"

namespace kiln {

// A row for each task: where its inputs come from, its stages and its time.
std::string GraphFigure(const FunctionReport& function,
                        std::string_view anchor);
// Addresses against tasks.
std::string WorkspaceFigure(const FunctionReport& function);
// Empty unless some task with products was timed.
std::string RooflineFigure(const FunctionReport& function,
                           std::string_view anchor);

// `text` as the content of an element or of a quoted attribute.
std::string Escape(std::string_view text);
// "1.5 MiB".
std::string FormatBytes(double bytes);

}  // namespace kiln

#endif  // KILN_GENERATOR_REPORT_FIGURES_H_
