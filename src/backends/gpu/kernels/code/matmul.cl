// A group for each tile of each matrix of the result, for operands with any strides.
typedef struct {
  Tiling tiling;
  i64 rows, depth, row_stride, depth_stride;
  WeightStrides b;
  NEST(2) batch;
  Result result;
} Arguments;

KERNEL {
  BIND_BUFFERS
  LOCAL T left[SIDE * PITCH];
  LOCAL T right[SIDE * PITCH];
  i64 matrix = GROUP;
  const i64 first_column = peel(&matrix, arg.tiling.column_tiles) * TILE;
  const i64 first_row = peel(&matrix, arg.tiling.row_tiles) * TILE;
  const i64 part = peel(&matrix, arg.tiling.parts);
  LOCATE(at, 2, arg.batch, matrix)
  const int rows = (int)smaller(arg.rows - first_row, TILE);
  const int columns = (int)smaller(arg.result.columns - first_column, TILE);
  const i64 begin = part * arg.tiling.part_depth;
  const i64 end = smaller(begin + arg.tiling.part_depth, arg.depth);

  const Share of_a = share_of(arg.depth_stride, arg.row_stride);
  const Share of_b = share_of(arg.b.row, arg.b.column);
  i64 a_at = at[0] + (first_row + of_a.across) * arg.row_stride +
             (begin + of_a.depth) * arg.depth_stride;
  i64 b_at[SPAN];
  EACH(i) {
    b_at[i] = at[1] + weight_at(arg.b, begin + of_b.depth, first_column + of_b.across + i * SIDE);
  }

  T sums[SPAN][SPAN];
  EACH(i) EACH(j) sums[i][j] = 0;
  i64 k = begin;
  do {
    EACH(i) {
      const int row = of_a.across + i * SIDE;
      const int column = of_b.across + i * SIDE;
      const bool has_a = row < rows && k + of_a.depth < end;
      const bool has_b = column < columns && k + of_b.depth < end;
      left[of_a.depth * PITCH + row] = has_a ? (T)a[a_at + i * SIDE * arg.row_stride] : 0;
      right[of_b.depth * PITCH + column] = has_b ? (T)b[b_at[i]] : 0;
      b_at[i] += SIDE / 4 * arg.b.row_group;
    }
    a_at += SIDE * arg.depth_stride;
    BARRIER();
    multiply_tiles(left, right, sums);
    BARRIER();
  } while ((k += SIDE) < end);
  STORE_TILE(sums, part, matrix * arg.rows + first_row + FIRST_ROW, rows - FIRST_ROW,
             first_column + FIRST_COLUMN, columns - FIRST_COLUMN)
}
