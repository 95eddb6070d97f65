// A thread for each element of y.
enum { kConstant, kEdge, kWrap, kReflect };

typedef struct {
  i64 count, mode, rank;
  struct {
    i64 padded_size, before, size, stride;
  } axes[AXES];  // Innermost first.
} Arguments;

// The element that is repeated at a position outside the axis.
FUNCTION i64 repeated(i64 position, i64 size, i64 mode) {
  if (mode == kEdge || size == 1) return within(position, 0, size - 1);
  const i64 period = mode == kWrap ? size : 2 * (size - 1);
  i64 distance = position < 0 ? -1 - position : position;
  const i64 remainder = peel(&distance, period);
  const i64 phase = position < 0 ? period - 1 - remainder : remainder;
  return phase < size ? phase : period - phase;
}

KERNEL {
  BIND_BUFFERS
  const i64 item = ITEM;
  if (item >= arg.count) return;
  i64 rest = item;
  i64 at = 0;
  bool is_fill = false;
  UNROLL for (int axis = 0; axis < AXES; ++axis) {
    if (axis >= arg.rank) continue;
    i64 position = peel(&rest, arg.axes[axis].padded_size) - arg.axes[axis].before;
    if (position < 0 || position >= arg.axes[axis].size) {
      is_fill = arg.mode == kConstant;
      position = is_fill ? 0 : repeated(position, arg.axes[axis].size, arg.mode);
    }
    at += position * arg.axes[axis].stride;
  }
  y[item] = is_fill ? fill[0] : x[at];
}
