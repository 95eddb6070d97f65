// A group multiplies tiles in local memory, each thread keeping SPAN by SPAN sums in registers.
// A tile is stored [depth][PITCH]. What lies beyond an operand's depth is zero in both.
#define TILE (SIDE * SPAN)
#define PITCH (TILE + 4)  // Spreads a column over the memory's banks, and keeps rows aligned.
#define FIRST_ROW (THREAD / SIDE * SPAN)
#define FIRST_COLUMN (THREAD % SIDE * SPAN)
#define EACH(i) UNROLL for (int i = 0; i < SPAN; ++i)

// Adds the product of SIDE rows of each tile.
FUNCTION void multiply_tiles(LOCAL_POINTER const T* left, LOCAL_POINTER const T* right,
                             T sums[SPAN][SPAN]) {
  const int row = FIRST_ROW;
  const int column = FIRST_COLUMN;
  UNROLL for (int k = 0; k < SIDE; ++k) {
    T factors[SPAN];
    EACH(j) factors[j] = right[k * PITCH + column + j];
    EACH(i) {
      const T factor = left[k * PITCH + row + i];
      EACH(j) sums[i][j] = MULTIPLY_ADD(factor, factors[j], sums[i][j]);
    }
  }
}

// The elements of a tile that a thread loads: at `depth`, those at across + i * SIDE.
typedef struct {
  int depth, across;
} Share;

// Neighbouring threads go the way in which the operand's elements lie closer together.
FUNCTION Share share_of(i64 depth_stride, i64 across_stride) {
  const bool along_depth = depth_stride == 1 || across_stride != 1;
  Share share;
  share.depth = along_depth ? THREAD % SIDE : THREAD / SIDE;
  share.across = along_depth ? THREAD / SIDE : THREAD % SIDE;
  return share;
}
