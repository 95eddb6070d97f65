// For at most ROWS rows, where the time goes into reading b once. A line for each column of each
// matrix, whose lanes share the depth.
typedef struct {
  Lines lines;
  i64 rows, depth, row_stride, depth_stride;
  WeightStrides b;
  NEST(2) batch;
  Result result;
} Arguments;

KERNEL {
  BIND_BUFFERS
  LOCAL T board[THREADS];
  const Place place = place_in(arg.lines, GROUP);
  i64 matrix = place.line;
  const i64 column = peel(&matrix, arg.result.columns);
  LOCATE(at, 2, arg.batch, matrix)
  const i64 depth = place.has_line ? arg.depth : 0;

  T sums[ROWS];
  UNROLL for (int row = 0; row < ROWS; ++row) sums[row] = 0;
  for (i64 k = place.lane; k < depth; k += place.lanes) {
    const T weight = (T)b[at[1] + weight_at(arg.b, k, column)];
    UNROLL for (int row = 0; row < ROWS; ++row) {
      if (row >= arg.rows) continue;
      const T factor = (T)a[at[0] + row * arg.row_stride + k * arg.depth_stride];
      sums[row] = MULTIPLY_ADD(factor, weight, sums[row]);
    }
  }
  int row = 0;
  do {
    T total = sums[0];
    UNROLL for (int i = 1; i < ROWS; ++i) total = row == i ? sums[i] : total;
    COMBINE_LANES(total, place, board, PLUS)
    if (place.has_line && place.lane == 0) {
      LOCATE_EXTRAS(matrix * arg.rows + row)
      STORE(matrix * arg.rows + row, column, total)
    }
  } while (++row < arg.rows);
}
