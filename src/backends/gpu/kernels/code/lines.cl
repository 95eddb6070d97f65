// For kernels in which several threads, the lanes, share each line of a tensor. See lines.h.
typedef struct {
  i64 count, lane_bits, lanes_are_adjacent;
} Lines;

// What a thread works on. One without a line has nothing to do, but must reach every barrier.
typedef struct {
  i64 line;
  int has_line;
  int lane, lanes;
  int gap;  // From one lane's thread to the next.
} Place;

FUNCTION Place place_in(Lines lines, i64 group) {
  const int bits = (int)lines.lane_bits;
  const int per_group = THREADS >> bits;
  Place place;
  place.lanes = 1 << bits;
  place.gap = lines.lanes_are_adjacent ? 1 : per_group;
  place.lane = lines.lanes_are_adjacent ? THREAD & (place.lanes - 1) : THREAD / per_group;
  place.line =
      group * per_group + (lines.lanes_are_adjacent ? THREAD >> bits : THREAD & (per_group - 1));
  place.has_line = place.line < lines.count;
  return place;
}

// Where a line starts in a dense [outer, size, inner].
FUNCTION i64 line_start(i64 line, i64 size, i64 inner) {
  return line + quotient(line, inner) * (size - 1) * inner;
}

// Gives every lane of a line the combination of all their values. `board` is a LOCAL array with an
// element for each thread. The whole group must get here.
#define COMBINE_LANES(value, place, board, combine)                                    \
  {                                                                                    \
    board[THREAD] = value;                                                             \
    BARRIER();                                                                         \
    int reach_ = (place).lanes / 2;                                                    \
    do {                                                                               \
      if ((place).lane < reach_) {                                                     \
        board[THREAD] = combine(board[THREAD], board[THREAD + reach_ * (place).gap]);  \
      }                                                                                \
      BARRIER();                                                                       \
    } while ((reach_ /= 2) > 0);                                                       \
    value = board[THREAD - (place).lane * (place).gap];                                \
    BARRIER();                                                                         \
  }

#define PLUS(a, b) ((a) + (b))

#if IS_FLOAT
// A long sum or product, with what rounding has taken from it.
typedef struct {
  T rounded, lost;
} Total;

FUNCTION Total total_from(T x) {
  const Total total = {x, 0};
  return total;
}

FUNCTION void add_to(Total* total, T x) {
  const T before = total->rounded;
  const T after = before + x;
  total->lost += fabs(before) >= fabs(x) ? (before - after) + x : (x - after) + before;
  total->rounded = after;
}

FUNCTION void multiply_into(Total* total, T x) {
  const T after = total->rounded * x;
  total->lost = fma(total->lost, x, fma(total->rounded, x, -after));
  total->rounded = after;
}

FUNCTION T value_of(Total total) {
  return isfinite(total.lost) && total.lost != 0 ? total.rounded + total.lost : total.rounded;
}
#endif
