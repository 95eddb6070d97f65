typedef struct {
  i64 count, least, greatest;
} Arguments;

KERNEL {
  BIND_BUFFERS
  const i64 item = ITEM;
  if (item >= arg.count) return;
  const i64 value = x[item];
  if (value < arg.least || value > arg.greatest) {
    report(fault, launch.tag, value, arg.least, arg.greatest);
  }
  // Later kernels run before the host hears of a fault, and may rely on the range.
  y[item] = (T)within(value, arg.least, arg.greatest);
}
