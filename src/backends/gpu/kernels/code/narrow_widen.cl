// Packed weights to float32 [depth, columns], with a thread for each group of rows of each column.
typedef struct {
  i64 count, depth, blocks, columns;
} Arguments;

KERNEL {
  BIND_BUFFERS
  i64 group = ITEM;
  if (group >= arg.count) return;
  const i64 column = peel(&group, arg.columns);
  f32 weights[GROUP_ROWS];
  widen_group(b, arg.blocks, group, column, weights);
  UNROLL for (int i = 0; i < GROUP_ROWS; ++i) {
    const i64 k = group * GROUP_ROWS + i;
    if (k < arg.depth) y[k * arg.columns + column] = weights[i];
  }
}
