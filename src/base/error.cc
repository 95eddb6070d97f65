#include "base/error.h"

#include <new>

namespace oarlock {

Error Error::within(std::string_view context) const {
  return {kind_, fmt::format("{}: {}", context, what())};
}

void throw_formatted(ErrorKind kind, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, fmt::vformat(format, args));
}

void assertion_failed(const char* condition, const char* file, int line) {
  std::string_view name = file;
  name.remove_prefix(name.rfind('/') + 1);
  fail(ErrorKind::kInternal, "internal error at {}:{} ({}); please report it with the model", name,
       line, condition);
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorKind::kDevice, "out of memory"};
  } catch (const std::length_error&) {
    return {ErrorKind::kDevice, "out of memory"};
  } catch (const std::exception& error) {
    return {ErrorKind::kInternal, error.what()};
  } catch (...) {
    return {ErrorKind::kInternal, "unknown exception"};
  }
}

}  // namespace oarlock
