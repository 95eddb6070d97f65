// The vector loops of Softmax and Norm, on float32. Thread-safe.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

// `rows` rows of `columns` adjacent elements, in the input and the output alike.
struct Extent {
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
};

struct NormParameters {
  double epsilon;
  bool center;
  const float* scale;  // May be null.
  const float* bias;   // May be null, and is if `scale` is.
};

// Standardises x as (x - pivot) * factor + offset. The pivot is the mean, rounded; the offset makes
// up for the rounding.
struct Standardizer {
  float pivot;
  float factor;
  float offset;
};

// From the mean and variance of the line at `x`. If float32 sums could not hold them, it measures
// the line again in float64.
Standardizer standardizer(double mean, double variance, const NormParameters& parameters,
                          const float* x, int64_t length, int64_t stride);

// Three arrays, with an element for each column.
struct ColumnTable {
  float* pivots;
  float* first;
  float* second;
};

struct NormalizeLoops {
  // Along each row, and along each column.
  void (*softmax_rows)(const float* x, const Extent& extent, bool logarithm, float* y);
  void (*softmax_columns)(const float* x, const Extent& extent, bool logarithm, float* y);

  void (*norm_rows)(const float* x, const Extent& extent, const NormParameters& parameters,
                    float* y);
  // Gives a pivot near each column's mean, or zero without `center`, and the running sums of the
  // differences from it and of their squares.
  void (*measure_columns)(const float* x, const Extent& extent, bool center,
                          const ColumnTable& sums);
  // The table holds the fields of Standardizers. The scale and bias go by row.
  void (*norm_columns)(const float* x, const Extent& extent, const ColumnTable& table,
                       const NormParameters& parameters, float* y);
};

const NormalizeLoops& normalize_loops(Isa isa);

}  // namespace oarlock::cpu
