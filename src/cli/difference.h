// How far apart two results are.
#pragma once

#include <optional>
#include <string>

#include "core/value.h"

namespace oarlock::cli {

struct Difference {
  // The largest error, as a share of the largest finite magnitude in the baseline. Infinite for
  // what cannot be put down to rounding: shapes, types, integers, strings, NaN and infinity.
  double error = 0;
  bool is_tolerated = true;
  std::string detail;  // Where the largest error is. Empty if there is none.
};

// Of dense values. Without a tolerance, one is chosen to suit the element type.
Difference difference_between(const Value& actual, const Value& baseline,
                              std::optional<double> tolerance);

}  // namespace oarlock::cli
