typedef struct {
  i64 count, first;
  i64 values[VALUES];
} Arguments;

KERNEL {
  BIND_BUFFERS
  if (THREAD < arg.count) y[arg.first + THREAD] = (T)arg.values[THREAD];
}
