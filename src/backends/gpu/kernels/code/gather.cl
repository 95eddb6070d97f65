// A thread for each element of y, which is [outer, indices, inner].
typedef struct {
  i64 count, size, index_count, inner;
} Arguments;

KERNEL {
  BIND_BUFFERS
  const i64 item = ITEM;
  if (item >= arg.count) return;
  i64 outer = item;
  const i64 across = peel(&outer, arg.inner);
  const i64 index =
      checked_index(indices[peel(&outer, arg.index_count)], arg.size, fault, launch.tag);
  y[item] = index < 0 ? 0 : x[(outer * arg.size + index) * arg.inner + across];
}
