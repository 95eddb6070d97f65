// A thread for each element of y, which is [outer, indices, inner]. If y is empty, `inner` is 0
// and there is a thread for each index.
typedef struct {
  i64 count, size, index_count, inner;
} Arguments;

KERNEL {
  BIND_BUFFERS
  const i64 item = ITEM;
  if (item >= arg.count) return;
  if (arg.inner == 0) {
    checked_index(indices[item], arg.size, fault, launch.tag);
    return;
  }
  i64 outer = item;
  const i64 across = peel(&outer, arg.inner);
  const i64 index =
      checked_index(indices[peel(&outer, arg.index_count)], arg.size, fault, launch.tag);
  y[item] = index < 0 ? 0 : x[(outer * arg.size + index) * arg.inner + across];
}
