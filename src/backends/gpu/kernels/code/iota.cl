typedef struct {
  i64 count;
} Arguments;

KERNEL {
  BIND_BUFFERS
  if (ITEM < arg.count) y[ITEM] = ITEM;
}
