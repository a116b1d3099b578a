// The result of calling a kernel.
#ifndef KILN_RUNTIME_KILN_STATUS_H_
#define KILN_RUNTIME_KILN_STATUS_H_

#include "runtime/kiln_abi.h"

namespace kiln {

class [[nodiscard]] Status {
 public:
  constexpr Status() = default;
  // `message`, if given, must live for ever.
  constexpr explicit Status(int code, const char* message = nullptr)
      : code_(code), message_(message) {}

  constexpr bool ok() const { return code_ == KILN_OK; }
  // A kiln_status_code: what the C entry point returns.
  constexpr int code() const { return code_; }
  // Never null, and outlives this status.
  const char* message() const {
    return message_ != nullptr ? message_ : kiln_status_message(code_);
  }

 private:
  int code_ = KILN_OK;
  const char* message_ = nullptr;
};

}  // namespace kiln

#endif  // KILN_RUNTIME_KILN_STATUS_H_
