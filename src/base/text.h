// Small helpers for messages and listings.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace oarlock {

template <class Range, class ToText>
std::string join(const Range& items, std::string_view separator, ToText to_text) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += to_text(item);
    first = false;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return fmt::format("{}", item); });
}

}  // namespace oarlock
