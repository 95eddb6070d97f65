// Each line is cut into parts. With one part the result goes to y. With more it goes to
// `partials`, [parts, lines], which a second launch reduces. x holds INPUT, and T accumulates.
enum { kSum, kMean, kProduct, kMin, kMax };

typedef struct {
  Lines lines;
  i64 groups_per_part, parts, part_size, size;
  i64 kind, identity, terms;
  NEST(1) kept;
  NEST(1) reduced;
} Arguments;

FUNCTION T reduce_pair(T a, T b, i64 kind) {
  if (kind == kMin) return LEAST(a, b);
  if (kind == kMax) return GREATEST(a, b);
  return kind == kProduct ? (T)((WRAPPING)a * (WRAPPING)b) : (T)((WRAPPING)a + (WRAPPING)b);
}
#define REDUCE_PAIR(a, b) reduce_pair(a, b, arg.kind)

KERNEL {
  BIND_BUFFERS
  LOCAL T board[THREADS];
  i64 part = GROUP;
  const Place place = place_in(arg.lines, peel(&part, arg.groups_per_part));
  const i64 end = place.has_line ? smaller((part + 1) * arg.part_size, arg.size) : 0;
  LOCATE(start, 1, arg.kept, place.line)

  T result = OF_BITS(T, arg.identity);
#if IS_FLOAT
  Total total = total_from(result);
#endif
  for (i64 i = part * arg.part_size + place.lane; i < end; i += place.lanes) {
    LOCATE(at, 1, arg.reduced, i)
    const T term = (T)x[start[0] + at[0]];
#if IS_FLOAT
    if (arg.kind <= kMean) {
      add_to(&total, term);
    } else if (arg.kind == kProduct) {
      multiply_into(&total, term);
    } else
#endif
    {
      result = REDUCE_PAIR(result, term);
    }
  }
#if IS_FLOAT
  if (arg.kind <= kProduct) result = value_of(total);
#endif
  COMBINE_LANES(result, place, board, REDUCE_PAIR)

  if (place.has_line && place.lane == 0) {
    if (arg.parts > 1) {
      partials[part * arg.lines.count + place.line] = result;
    } else {
      const bool divides = arg.kind == kMean && (IS_FLOAT || arg.terms > 0);
      y[place.line] = (OUTPUT)(divides ? result / (T)arg.terms : result);
    }
  }
}
