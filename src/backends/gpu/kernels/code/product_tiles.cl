// How matmul.cl and conv.cl share a product out among groups. It needs tiles.cl and product.cl.

// A product with too few tiles to fill the device is cut into parts along its depth. Their sums go
// to `partials`, [parts, rows, columns], and finish.cl adds them up.
typedef struct {
  i64 row_tiles, column_tiles, parts, part_depth;
} Tiling;

// What a group computes: a tile of one matrix, over the depth from `begin` to `end`.
typedef struct {
  i64 matrix, part;
  i64 first_row, first_column;
  int rows, columns;
  i64 begin, end;
} Piece;

// For matrices of [rows, depth] by [depth, columns].
FUNCTION Piece piece_of(Tiling tiling, i64 group, i64 rows, i64 columns, i64 depth) {
  Piece piece;
  piece.first_column = peel(&group, tiling.column_tiles) * TILE;
  piece.first_row = peel(&group, tiling.row_tiles) * TILE;
  piece.part = peel(&group, tiling.parts);
  piece.matrix = group;
  piece.rows = (int)smaller(rows - piece.first_row, TILE);
  piece.columns = (int)smaller(columns - piece.first_column, TILE);
  piece.begin = piece.part * tiling.part_depth;
  piece.end = smaller(piece.begin + tiling.part_depth, depth);
  return piece;
}

// Stores a thread's sums, for a matrix that starts at those offsets in the result. It works on a
// copy, so that the sums stay in registers even if these loops are not unrolled.
#define STORE_TILE(sums, piece, row_offset, column_offset)                                    \
  {                                                                                           \
    T copy_[SPAN][SPAN];                                                                      \
    EACH(i) EACH(j) copy_[i][j] = sums[i][j];                                                 \
    const i64 first_ = (column_offset) + piece.first_column + FIRST_COLUMN;                   \
    for (int i = 0; i < SPAN && i < piece.rows - FIRST_ROW; ++i) {                            \
      const i64 row_ = (row_offset) + piece.first_row + FIRST_ROW + i;                        \
      LOCATE_EXTRAS(row_)                                                                     \
      for (int j = 0; j < SPAN && j < piece.columns - FIRST_COLUMN; ++j) {                    \
        if (arg.tiling.parts > 1) {                                                           \
          partials[(piece.part * arg.result.rows + row_) * arg.result.columns + first_ + j] = \
              copy_[i][j];                                                                    \
        } else {                                                                              \
          STORE(row_, first_ + j, copy_[i][j])                                                \
        }                                                                                     \
      }                                                                                       \
    }                                                                                         \
  }
