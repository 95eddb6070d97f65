// A thread for each index. The nest steps through the indices, and through x on its other axes.
typedef struct {
  i64 count, size, stride;
  NEST(2) nest;
} Arguments;

KERNEL {
  BIND_BUFFERS
  const i64 item = ITEM;
  if (item >= arg.count) return;
  LOCATE(at, 2, arg.nest, item)
  const i64 index = checked_index(indices[at[0]], arg.size, fault, launch.tag);
  y[item] = index < 0 ? 0 : x[at[1] + index * arg.stride];
}
