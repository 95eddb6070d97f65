typedef struct {
  Lines lines;
  i64 size, inner, logarithm;
} Arguments;

KERNEL {
  BIND_BUFFERS
  LOCAL T board[THREADS];
  const Place place = place_in(arg.lines, GROUP);
  const i64 size = place.has_line ? arg.size : 0;
  const i64 start = line_start(place.line, arg.size, arg.inner);

  T top = -F32_INFINITY;
  for (i64 i = place.lane; i < size; i += place.lanes) top = fmax(top, x[start + i * arg.inner]);
  COMBINE_LANES(top, place, board, fmax)

  // The maxima are counted apart, since adding their terms would round the smallest ones away.
  i64 maxima = 0;
  Total total = total_from(0);
  for (i64 i = place.lane; i < size; i += place.lanes) {
    const T shifted = x[start + i * arg.inner] - top;
    maxima += shifted == 0;
    add_to(&total, shifted == 0 ? 0 : exp(shifted));
  }
  T ones = (T)maxima;
  T rest = value_of(total);
  COMBINE_LANES(ones, place, board, PLUS)
  COMBINE_LANES(rest, place, board, PLUS)

  const T factor = arg.logarithm ? log1p(ones - 1 + rest) : 1 / (ones + rest);
  for (i64 i = place.lane; i < size; i += place.lanes) {
    const i64 at = start + i * arg.inner;
    y[at] = arg.logarithm ? x[at] - top - factor : exp(x[at] - top) * factor;
  }
}
