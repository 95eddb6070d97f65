// A group for each tile. It reads x down the columns and writes y along the rows, so neighbouring
// threads touch neighbouring elements of both.
typedef struct {
  i64 size, tiles, x_stride, y_stride;
} Axis;

typedef struct {
  Axis rows, columns;
  NEST(2) planes;
} Arguments;

KERNEL {
  BIND_BUFFERS
  LOCAL T tile[TILE][TILE + 1];  // The spare column spreads a column over the memory's banks.
  i64 plane = GROUP;
  const i64 first_column = peel(&plane, arg.columns.tiles) * TILE;
  const i64 first_row = peel(&plane, arg.rows.tiles) * TILE;
  LOCATE(at, 2, arg.planes, plane)

  const int lane = THREAD % TILE;
  for (int i = THREAD / TILE; i < TILE; i += THREADS / TILE) {
    const i64 row = first_row + lane;
    const i64 column = first_column + i;
    if (row < arg.rows.size && column < arg.columns.size) {
      tile[i][lane] = x[at[0] + row * arg.rows.x_stride + column * arg.columns.x_stride];
    }
  }
  BARRIER();
  for (int i = THREAD / TILE; i < TILE; i += THREADS / TILE) {
    const i64 row = first_row + i;
    const i64 column = first_column + lane;
    if (row < arg.rows.size && column < arg.columns.size) {
      y[at[1] + row * arg.rows.y_stride + column * arg.columns.y_stride] = tile[lane][i];
    }
  }
}
