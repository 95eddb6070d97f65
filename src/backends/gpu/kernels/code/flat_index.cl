typedef struct {
  i64 count, rank;
  i64 sizes[AXES];
} Arguments;

KERNEL {
  BIND_BUFFERS
  const i64 item = ITEM;
  if (item >= arg.count) return;
  u64 position = 0;
  UNROLL for (int axis = 0; axis < AXES; ++axis) {
    if (axis >= arg.rank) continue;
    const i64 index = checked_index(x[item * arg.rank + axis], arg.sizes[axis], fault, launch.tag);
    position = position * (u64)arg.sizes[axis] + (u64)larger(index, 0);
  }
  y[item] = (i64)position;
}
