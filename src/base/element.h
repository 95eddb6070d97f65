// Reading and writing one element of any numeric type. Addresses need no alignment.
#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace oarlock {

// Exact, except for 64-bit integers beyond 2^53.
double load_as_double(DType type, const void* element);
// Floats are truncated and saturated, and NaN gives 0. uint64 wraps.
int64_t load_as_int(DType type, const void* element);

// To a float type: rounds to nearest even. What overflows becomes infinity, or NaN in a type that
// has none; with `saturate`, and in a type that has neither, it becomes the largest finite value.
// To an integer type: as load_as_int, then wraps; with `saturate` it clamps instead.
void store_double(DType type, void* element, double value, bool saturate = false);
// To an integer type: wraps, or clamps with `saturate`.
void store_int(DType type, void* element, int64_t value, bool saturate = false);

// The largest and the most negative finite value.
double max_finite(DType type);
double lowest_finite(DType type);

}  // namespace oarlock
