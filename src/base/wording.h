// Parts of messages that help whoever reads them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace oarlock {

// With control characters written as \xNN, so that a name from a file cannot steer a terminal.
// Those in `kept` stay.
std::string printable(std::string_view text, std::string_view kept = {});

// " (did you mean 'x'?)" for the known name that is most like a mistyped one, or nothing.
std::string suggestion(std::string_view name, std::span<const std::string_view> known);

template <class Range, class NameOf>
std::string suggestion(std::string_view name, const Range& known, NameOf name_of) {
  std::vector<std::string_view> names;
  for (const auto& each : known) names.emplace_back(each.*name_of);
  return suggestion(name, names);
}

// "; convert it with .astype(np.float32)", or nothing if that would not help.
std::string conversion_advice(DType given, DType expected);

}  // namespace oarlock
