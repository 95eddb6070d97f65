// For few rows, where the time goes into reading the weights. A line for each column of every ROWS
// rows, whose lanes share the depth.
typedef struct {
  Lines lines;
  i64 depth, blocks;
  Result result;
} Arguments;

KERNEL {
  BIND_BUFFERS
  LOCAL T board[THREADS];
  const Place place = place_in(arg.lines, GROUP);
  i64 first_row = place.line;
  const i64 column = peel(&first_row, arg.result.columns);
  first_row *= ROWS;
  const i64 rows = place.has_line ? arg.result.rows - first_row : 0;
  const i64 depth = place.has_line ? arg.depth : 0;

  T sums[ROWS];
  UNROLL for (int row = 0; row < ROWS; ++row) sums[row] = 0;
  for (i64 group = place.lane; group * GROUP_ROWS < depth; group += place.lanes) {
    f32 weights[GROUP_ROWS];
    widen_group(b, arg.blocks, group, column, weights);
    UNROLL for (int i = 0; i < GROUP_ROWS; ++i) {
      const i64 k = group * GROUP_ROWS + i;
      UNROLL for (int row = 0; row < ROWS; ++row) {
        if (row < rows && k < depth) {
          sums[row] = MULTIPLY_ADD(a[(first_row + row) * depth + k], weights[i], sums[row]);
        }
      }
    }
  }
  int row = 0;
  do {
    T total = sums[0];
    UNROLL for (int i = 1; i < ROWS; ++i) total = row == i ? sums[i] : total;
    COMBINE_LANES(total, place, board, PLUS)
    if (row < rows && place.lane == 0) {
      LOCATE_EXTRAS(first_row + row)
      STORE(first_row + row, column, total)
    }
  } while (++row < smaller(arg.result.rows, ROWS));
}
