#include "backends/gpu/device/environment.h"

#include <charconv>
#include <cstdlib>
#include <limits>

#include "base/error.h"

namespace oarlock::gpu {

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value ? value : "";
}

size_t size_from_environment(const char* name, size_t otherwise) {
  const std::string text = environment_variable(name);
  if (text.empty()) return otherwise;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const std::string_view unit(end, text.data() + text.size());
  const int shift = unit == "K" ? 10 : unit == "M" ? 20 : unit == "G" ? 30 : 0;
  if (error != std::errc() || (shift == 0 && !unit.empty()) ||
      number > std::numeric_limits<size_t>::max() >> shift)
    fail(ErrorKind::kDevice, "{} is '{}'; give a size such as 4096, 512M or 8G", name, text);
  return number << shift;
}

bool switch_from_environment(const char* name, bool otherwise) {
  const std::string text = environment_variable(name);
  if (text.empty()) return otherwise;
  if (text != "0" && text != "1") fail(ErrorKind::kDevice, "{} is '{}'; give 0 or 1", name, text);
  return text == "1";
}

}  // namespace oarlock::gpu
