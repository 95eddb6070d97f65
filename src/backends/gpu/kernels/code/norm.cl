typedef struct {
  Lines lines;
  i64 size, inner, epsilon, center, has_scale, has_bias;
} Arguments;

KERNEL {
  BIND_BUFFERS
  LOCAL T board[THREADS];
  const Place place = place_in(arg.lines, GROUP);
  const i64 size = place.has_line ? arg.size : 0;
  const i64 start = line_start(place.line, arg.size, arg.inner);
  const T epsilon = OF_BITS(T, arg.epsilon);
  const T share = 1 / (T)arg.size;

  Total total = total_from(0);
  T magnitude = sqrt(fabs(epsilon));
  for (i64 i = place.lane; i < size; i += place.lanes) {
    const T value = x[start + i * arg.inner];
    add_to(&total, value * share);
    magnitude = fmax(magnitude, fabs(value));
  }
  T rough_mean = arg.center ? value_of(total) : 0;
  COMBINE_LANES(rough_mean, place, board, PLUS)
  COMBINE_LANES(magnitude, place, board, fmax)

  // A power of two that keeps the squares within range: 2^-76 above 2^40, and the reverse.
  const T zoom = magnitude > f32_of_bits((127 + 40) << 23)   ? f32_of_bits((127 - 76) << 23)
                 : magnitude < f32_of_bits((127 - 40) << 23) ? f32_of_bits((127 + 76) << 23)
                                                             : 1;
  const T origin = rough_mean * zoom;
  Total offsets = total_from(0);
  Total squares = total_from(0);
  for (i64 i = place.lane; i < size; i += place.lanes) {
    const T offset = x[start + i * arg.inner] * zoom - origin;
    add_to(&offsets, offset);
    add_to(&squares, offset * offset);
  }
  // What rounding left out of the mean matters when the line lies far from zero.
  T correction = arg.center ? value_of(offsets) : 0;
  T variance = value_of(squares);
  COMBINE_LANES(correction, place, board, PLUS)
  COMBINE_LANES(variance, place, board, PLUS)
  correction /= (T)arg.size;
  variance = variance / (T)arg.size - correction * correction;

  const T factor =
      1 / (variance <= 0 ? sqrt(epsilon) * zoom : sqrt(variance + epsilon * zoom * zoom));
  for (i64 i = place.lane; i < size; i += place.lanes) {
    T value = (x[start + i * arg.inner] * zoom - origin - correction) * factor;
    if (arg.has_scale) value *= scale[i];
    if (arg.has_bias) value += bias[i];
    y[start + i * arg.inner] = value;
  }
}
