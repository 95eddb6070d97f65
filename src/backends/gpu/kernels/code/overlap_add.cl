// A thread for each element of y gathers the taps that cover it, so nothing is written twice.
typedef struct {
  i64 count;
  Window window;
  i64 channels;
} Arguments;

// Along an axis: the windows that may reach a position, which is counted from the padding's start.
typedef struct {
  i64 position, first, end;
} Reach;

FUNCTION Reach reach_of(WindowAxis axis, i64 coordinate) {
  Reach reach;
  reach.position = coordinate + axis.before;
  reach.first =
      count_below(reach.position - (axis.taps - 1) * axis.dilation, axis.stride, axis.windows);
  reach.end = count_below(reach.position + 1, axis.stride, axis.windows);
  return reach;
}

// The tap of that window which lies at the position, or -1.
FUNCTION i64 tap_of(WindowAxis axis, Reach reach, i64 window) {
  i64 tap = reach.position - window * axis.stride;
  return axis.dilation == 1 || peel(&tap, axis.dilation) == 0 ? tap : -1;
}

KERNEL {
  BIND_BUFFERS
  const i64 item = ITEM;
  if (item >= arg.count) return;
  const Window window = arg.window;
  i64 image = item;
  const i64 channel = peel(&image, arg.channels);
  const Reach along = reach_of(window.x, peel(&image, window.x.size));
  const Reach down = reach_of(window.y, peel(&image, window.y.size));
  const Reach deep = reach_of(window.z, peel(&image, window.z.size));
  const i64 taps = window.z.taps * window.y.taps * window.x.taps;
  T sum = 0;
  for (i64 i = deep.first; i < deep.end; ++i) {
    const i64 tap_z = tap_of(window.z, deep, i);
    for (i64 j = down.first; j < down.end && tap_z >= 0; ++j) {
      const i64 tap_y = tap_of(window.y, down, j);
      for (i64 k = along.first; k < along.end && tap_y >= 0; ++k) {
        const i64 tap_x = tap_of(window.x, along, k);
        if (tap_x < 0) continue;
        const i64 number =
            ((image * window.z.windows + i) * window.y.windows + j) * window.x.windows + k;
        const i64 tap = (tap_z * window.y.taps + tap_y) * window.x.taps + tap_x;
        sum += x[(number * taps + tap) * arg.channels + channel];
      }
    }
  }
  y[item] = sum;
}
