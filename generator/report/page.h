#ifndef KILN_GENERATOR_REPORT_PAGE_H_
#define KILN_GENERATOR_REPORT_PAGE_H_

#include <string>
#include <vector>

#include "generator/report/report.h"

namespace kiln {

// One HTML page, which needs no other file and has no script. There must be at
// least one function.
std::string ReportPage(const std::vector<FunctionReport>& functions);

}  // namespace kiln

#endif  // KILN_GENERATOR_REPORT_PAGE_H_
