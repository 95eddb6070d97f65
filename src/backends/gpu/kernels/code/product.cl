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
