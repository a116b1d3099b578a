#ifndef KILN_GENERATOR_REPORT_FIGURES_H_
#define KILN_GENERATOR_REPORT_FIGURES_H_

// The report's charts. Task i of `function` links to `#<anchor>-<i>`.

#include <string>
#include <string_view>

#include "generator/report/report.h"

namespace kiln {

// Addresses against tasks. Empty if no task uses the shared workspace.
std::string WorkspaceFigure(const FunctionReport& function,
                            std::string_view anchor);

// Empty unless some task with products was timed.
std::string RooflineFigure(const FunctionReport& function,
                           std::string_view anchor);

}  // namespace kiln

#endif  // KILN_GENERATOR_REPORT_FIGURES_H_
