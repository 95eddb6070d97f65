// A thread for each element of y, which is [outer, positions, inner].
typedef struct {
  i64 count, size, positions, inner, taps;
} Arguments;

KERNEL {
  BIND_BUFFERS
  const i64 item = ITEM;
  if (item >= arg.count) return;
  i64 outer = item;
  const i64 across = peel(&outer, arg.inner);
  const i64 position = peel(&outer, arg.positions);
  T sum = 0;
  for (i64 tap = 0; tap < arg.taps; ++tap) {
    const T weight = weights[tap * arg.positions + position];
    if (weight == 0) continue;
    const i64 index = within(first[position] + tap, 0, arg.size - 1);
    sum = fma(weight, x[(outer * arg.size + index) * arg.inner + across], sum);
  }
  y[item] = sum;
}
