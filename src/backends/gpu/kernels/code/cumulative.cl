// The lanes scan a stretch of the line at a time, and carry its total to the next.
enum { kSum, kProduct, kLogSumExp };

typedef struct {
  Lines lines;
  i64 size, inner, kind, identity, exclusive, reverse;
} Arguments;

FUNCTION T accumulate(T a, T b, i64 kind) {
#if IS_FLOAT
  // Equal infinities must not be subtracted.
  if (kind == kLogSumExp) return GREATEST(a, b) + log1p(exp(a == b ? (T)0 : -fabs(a - b)));
#endif
  return kind == kProduct ? (T)((WRAPPING)a * (WRAPPING)b) : (T)((WRAPPING)a + (WRAPPING)b);
}

KERNEL {
  BIND_BUFFERS
  LOCAL T board[THREADS];
  const Place place = place_in(arg.lines, GROUP);
  const i64 start = line_start(place.line, arg.size, arg.inner);
  const T identity = OF_BITS(T, arg.identity);
  T carry = identity;
  i64 first = 0;
  do {
    const i64 i = first + place.lane;
    const bool is_inside = place.has_line && i < arg.size;
    const i64 at = start + (arg.reverse ? arg.size - 1 - i : i) * arg.inner;
    T total = is_inside ? x[at] : identity;
    board[THREAD] = total;
    BARRIER();
    int reach = 1;
    do {
      if (place.lane >= reach) {
        total = accumulate(board[THREAD - reach * place.gap], total, arg.kind);
      }
      BARRIER();
      board[THREAD] = total;
      BARRIER();
    } while ((reach *= 2) < place.lanes);
    if (arg.exclusive) total = place.lane > 0 ? board[THREAD - place.gap] : identity;
    if (is_inside) y[at] = accumulate(carry, total, arg.kind);
    carry = accumulate(carry, board[THREAD + (place.lanes - 1 - place.lane) * place.gap], arg.kind);
    BARRIER();
  } while ((first += place.lanes) < arg.size);
}
