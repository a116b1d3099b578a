#ifndef KILN_IR_STATUS_MACROS_H_
#define KILN_IR_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

// Returns the absl::Status given, unless it is OK.
#define KILN_RETURN_IF_ERROR(...)                                    \
  do {                                                               \
    if (absl::Status kiln_status = (__VA_ARGS__); !kiln_status.ok()) \
      return kiln_status;                                            \
  } while (false)

// Assigns the value of an absl::StatusOr to `target`, which may be a
// declaration, or else returns its status.
#define KILN_ASSIGN_OR_RETURN(target, ...)                            \
  KILN_ASSIGN_OR_RETURN_AS(KILN_JOIN(kiln_result_, __LINE__), target, \
                           __VA_ARGS__)

#define KILN_ASSIGN_OR_RETURN_AS(result, target, ...)    \
  auto result = (__VA_ARGS__);                           \
  if (!(result).ok()) return std::move(result).status(); \
  target = *std::move(result)  // NOLINT(bugprone-macro-parentheses)
#define KILN_JOIN(a, b) KILN_JOIN_TOKENS(a, b)
#define KILN_JOIN_TOKENS(a, b) a##b

#endif  // KILN_IR_STATUS_MACROS_H_
