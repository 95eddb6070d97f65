// A merge sort of positions that keeps the first k of every run. Each thread works out the rank of
// one element, so none waits for another. The first launch sorts runs of `span` elements by
// counting, and each later one merges pairs of runs into runs of `span`. A sorted run lies where
// its elements do, in [lines, size].
typedef struct {
  i64 count, size, inner, k, largest, span, is_first;
} Arguments;

// NaN lies above every number, and equal elements keep their order.
FUNCTION bool precedes(T a, i64 a_at, T b, i64 b_at, i64 largest) {
  if (a == b || (a != a && b != b)) return a_at < b_at;
  return largest ? a != a || a > b : b != b || a < b;
}

KERNEL {
  BIND_BUFFERS
  i64 line = ITEM;
  if (line >= arg.count) return;
  const i64 slot = peel(&line, arg.size);
  i64 outer = line;
  const i64 across = peel(&outer, arg.inner);
  GLOBAL const T* elements = x + outer * arg.size * arg.inner + across;
  const i64 begin = slot & -arg.span;
  const i64 end = smaller(begin + arg.span, arg.size);

  i64 position = slot;
  i64 rank = 0;
  if (arg.is_first) {
    const T value = elements[slot * arg.inner];
    for (i64 i = begin; i < end; ++i) {
      rank += precedes(elements[i * arg.inner], i, value, slot, arg.largest);
    }
  } else {
    const i64 run = arg.span / 2;
    rank = slot & (run - 1);
    if (rank >= arg.k) return;
    position = sorted[line * arg.size + slot];
    const T value = elements[position * arg.inner];
    const i64 other = (slot - rank) ^ run;
    i64 low = 0;
    for (i64 high = smaller(smaller(run, arg.k), end - other); low < high;) {
      const i64 middle = (low + high) / 2;
      const i64 rival = sorted[line * arg.size + other + middle];
      if (precedes(elements[rival * arg.inner], rival, value, position, arg.largest)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    rank += low;
  }

  if (rank >= arg.k) return;
  if (arg.span < arg.size) {
    merged[line * arg.size + begin + rank] = position;
  } else {
    const i64 at = (outer * arg.k + rank) * arg.inner + across;
    values[at] = elements[position * arg.inner];
    positions[at] = position;
  }
}
