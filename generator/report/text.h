#ifndef KILN_GENERATOR_REPORT_TEXT_H_
#define KILN_GENERATOR_REPORT_TEXT_H_

// Users' names and figures, as the report writes them.

#include <string>
#include <string_view>
#include <vector>

namespace kiln {

// `text` as the content of an element or of a quoted attribute.
std::string Escape(std::string_view text);

// "1.5 MiB".
std::string FormatBytes(double bytes);
// "1.5 GFLOP", for the `unit` "FLOP".
std::string FormatAmount(double amount, std::string_view unit);

// `names`, where those that are long lose the first and the last words that
// most of them share, as the names that exporters give do.
std::vector<std::string> Abbreviate(std::vector<std::string> names);

}  // namespace kiln

#endif  // KILN_GENERATOR_REPORT_TEXT_H_
