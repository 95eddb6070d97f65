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
  const Piece piece = piece_of(arg.tiling, GROUP, arg.rows, arg.result.columns, arg.depth);
  LOCATE(at, 2, arg.batch, piece.matrix)

  const Share of_a = share_of(arg.depth_stride, arg.row_stride);
  const Share of_b = share_of(arg.b.row, arg.b.column);
  i64 a_at = at[0] + (piece.first_row + of_a.across) * arg.row_stride +
             (piece.begin + of_a.depth) * arg.depth_stride;
  i64 b_at[SPAN];
  EACH(i) {
    const i64 column = piece.first_column + of_b.across + i * SIDE;
    b_at[i] = at[1] + weight_at(arg.b, piece.begin + of_b.depth, column);
  }

  T sums[SPAN][SPAN];
  EACH(i) EACH(j) sums[i][j] = 0;
  i64 k = piece.begin;
  do {
    EACH(i) {
      const int row = of_a.across + i * SIDE;
      const int column = of_b.across + i * SIDE;
      const bool has_a = row < piece.rows && k + of_a.depth < piece.end;
      const bool has_b = column < piece.columns && k + of_b.depth < piece.end;
      left[of_a.depth * PITCH + row] = has_a ? (T)a[a_at + i * SIDE * arg.row_stride] : 0;
      right[of_b.depth * PITCH + column] = has_b ? (T)b[b_at[i]] : 0;
      b_at[i] += SIDE / 4 * arg.b.row_group;
    }
    a_at += SIDE * arg.depth_stride;
    BARRIER();
    multiply_tiles(left, right, sums);
    BARRIER();
  } while ((k += SIDE) < piece.end);
  STORE_TILE(sums, piece, piece.matrix * arg.rows, 0)
}
