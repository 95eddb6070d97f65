typedef struct {
  Lines lines;
  i64 size, inner, largest, last;
} Arguments;

FUNCTION bool beats(T a, T b, i64 largest) {
  return b == b && (a != a || (largest ? a > b : a < b));
}

// Of two positions in a line, the winner. A lane without elements has -1.
FUNCTION i64 winner(GLOBAL const T* line, i64 inner, i64 a, i64 b, i64 largest, i64 last) {
  if (a < 0 || b < 0) return larger(a, b);
  if (beats(line[a * inner], line[b * inner], largest)) return a;
  if (beats(line[b * inner], line[a * inner], largest)) return b;
  return last ? larger(a, b) : smaller(a, b);
}
#define WINNER(a, b) winner(x + start, arg.inner, a, b, arg.largest, arg.last)

KERNEL {
  BIND_BUFFERS
  LOCAL i64 board[THREADS];
  const Place place = place_in(arg.lines, GROUP);
  const i64 size = place.has_line ? arg.size : 0;
  const i64 start = place.has_line ? line_start(place.line, arg.size, arg.inner) : 0;
  i64 best = -1;
  T leader = 0;
  for (i64 i = place.lane; i < size; i += place.lanes) {
    const T value = x[start + i * arg.inner];
    if (best < 0 ||
        (arg.last ? !beats(leader, value, arg.largest) : beats(value, leader, arg.largest))) {
      best = i;
      leader = value;
    }
  }
  COMBINE_LANES(best, place, board, WINNER)
  if (place.has_line && place.lane == 0) y[place.line] = best;
}
