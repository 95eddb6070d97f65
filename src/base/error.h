// The one exception type that the library throws.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace oarlock {

enum class ErrorKind {
  kModel,      // The file is malformed, or uses something unsupported.
  kInput,      // What the caller passed does not fit the model.
  kDevice,     // A device, its memory or a thread pool failed.
  kCancelled,  // The run was stopped on request.
  kTimeout,    // The run passed its deadline.
  kRpc,        // A server or a tracker refused, failed or went away.
  kInternal,   // A bug in Oarlock.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

  // The same error, worded "context: message".
  Error within(std::string_view context) const;

 private:
  ErrorKind kind_;
};

[[noreturn]] void throw_formatted(ErrorKind kind, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(kind, format, fmt::make_format_args(args...));
}

[[noreturn]] void assertion_failed(const char* condition, const char* file, int line);

// The exception being handled, as an Error. Call only inside a catch block.
Error current_error();

}  // namespace oarlock

// An invariant of Oarlock itself, checked in every build. It throws: a library must not abort.
#define OARLOCK_ASSERT(condition) \
  ((condition) ? void(0) : ::oarlock::assertion_failed(#condition, __FILE__, __LINE__))
