// A line for each element of y. The lanes of a large window share its rows.
enum { kMax, kMean, kSum };

typedef struct {
  Lines lines;
  Window window;
  i64 channels, kind, count_padding, lowest;
} Arguments;

// Of a window's taps along an axis: the first inside the image, how many are, and how many count.
typedef struct {
  i64 first, inside, counted;
} Taps;

FUNCTION Taps taps_from(WindowAxis axis, i64 corner, i64 count_padding) {
  Taps taps;
  taps.first = count_below(-corner, axis.dilation, axis.taps);
  taps.inside = count_below(axis.size - corner, axis.dilation, axis.taps) - taps.first;
  taps.counted = count_padding
                     ? count_below(axis.size + axis.after - corner, axis.dilation, axis.taps)
                     : taps.inside;
  return taps;
}

#define POOL_PAIR(a, b) (T)(arg.kind == kMax ? GREATEST(a, b) : (a) + (b))

KERNEL {
  BIND_BUFFERS
  LOCAL T board[THREADS];
  const Place place = place_in(arg.lines, GROUP);
  i64 number = place.line;
  const i64 channel = peel(&number, arg.channels);
  const Corner corner = corner_of(arg.window, number);
  const Taps deep = taps_from(arg.window.z, corner.z, arg.count_padding);
  const Taps down = taps_from(arg.window.y, corner.y, arg.count_padding);
  const Taps along = taps_from(arg.window.x, corner.x, arg.count_padding);
  const i64 rows = place.has_line && along.inside > 0 ? deep.inside * down.inside : 0;

  T result = arg.kind != kMax ? 0 : OF_BITS(T, arg.lowest);
#if IS_FLOAT
  if (arg.kind == kMax && rows > 0) result = -F32_INFINITY;
  Total total = total_from(0);
#endif
  for (i64 row = place.lane; row < rows; row += place.lanes) {
    i64 plane = row;
    const i64 dy = (down.first + peel(&plane, down.inside)) * arg.window.y.dilation;
    const i64 pixel = pixel_at(arg.window, corner, (deep.first + plane) * arg.window.z.dilation, dy,
                               along.first * arg.window.x.dilation);
    for (i64 tap = 0; tap < along.inside; ++tap) {
      const T value = x[(pixel + tap * arg.window.x.dilation) * arg.channels + channel];
      result = GREATEST(result, value);
#if IS_FLOAT
      add_to(&total, value);
#endif
    }
  }
#if IS_FLOAT
  if (arg.kind != kMax) result = value_of(total);
#endif
  COMBINE_LANES(result, place, board, POOL_PAIR)

  if (place.has_line && place.lane == 0) {
    const T counted = (T)deep.counted * (T)down.counted * (T)along.counted;
    y[place.line] = arg.kind == kMean && counted > 0 ? result / counted : result;
  }
}
