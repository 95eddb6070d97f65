// A thread for each element.
typedef struct {
  i64 count;
  NEST(2) nest;
} Arguments;

KERNEL {
  BIND_BUFFERS
  const i64 item = ITEM;
  if (item >= arg.count) return;
  LOCATE(at, 2, arg.nest, item)
  y[at[1]] = x[at[0]];
}
