// What matrix products and convolutions share. Their result is a matrix, to whose elements the
// epilogue is applied as they are stored. See product.h.

// The right operand may be plain, in panels of 16 columns, or with its rows in groups of 4 as well.
typedef struct {
  i64 column, panel, row, row_group;
} WeightStrides;

FUNCTION i64 weight_at(WeightStrides strides, i64 row, i64 column) {
  return (column >> 4) * strides.panel + (column & 15) * strides.column +
         (row >> 2) * strides.row_group + (row & 3) * strides.row;
}

typedef struct {
  i64 rows, columns;
  i64 column_strides[EXTRAS];
  NEST(EXTRAS) row_nest;
  i64 constants[CONSTANTS];
} Result;
#define CONSTANTS_AT arg.result.constants

// Declares `extras_at` for STORE.
#define LOCATE_EXTRAS(row) LOCATE(extras_at, EXTRAS, arg.result.row_nest, row)

// EPILOGUE reads `sum`, and its extras through EXTRA.
#define EXTRA(i) extra##i[extras_at[i] + column_ * arg.result.column_strides[i]]
#define STORE(row, column, value)                     \
  {                                                   \
    const i64 column_ = (column);                     \
    const T sum = (value);                            \
    int divides_by_zero = 0;                          \
    EPILOGUE                                          \
    y[(row) * arg.result.columns + column_] = result; \
    if (divides_by_zero) report(fault, launch.tag, 0, 0, 0); \
  }

// A product with too few tiles to fill the device is cut into parts along its depth. Their sums go
// to `partials`, [parts, rows, columns], and finish.cl adds them up.
typedef struct {
  i64 row_tiles, column_tiles, parts, part_depth;
} Tiling;

// Stores the first `row_count` by `column_count` of a thread's sums. It works on a copy, so that
// the sums stay in registers even if these loops are not unrolled.
#define STORE_TILE(sums, part, first_row, row_count, first_column, column_count)       \
  {                                                                                    \
    T copy_[SPAN][SPAN];                                                               \
    EACH(i) EACH(j) copy_[i][j] = sums[i][j];                                          \
    for (int i = 0; i < SPAN && i < (row_count); ++i) {                                \
      const i64 row_ = (first_row) + i;                                                \
      LOCATE_EXTRAS(row_)                                                              \
      for (int j = 0; j < SPAN && j < (column_count); ++j) {                           \
        if (arg.tiling.parts > 1) {                                                    \
          partials[((part) * arg.result.rows + row_) * arg.result.columns + (first_column) + j] = \
              copy_[i][j];                                                             \
        } else {                                                                       \
          STORE(row_, (first_column) + j, copy_[i][j])                                 \
        }                                                                              \
      }                                                                                \
    }                                                                                  \
  }
