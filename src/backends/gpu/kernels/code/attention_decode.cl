// For a few queries: a group for each block of THREADS keys of each row. With one block the result
// goes to y. With more, each leaves its sums, top and total in `partials` for attention_merge.cl.
typedef struct {
  Attention is;
  i64 blocks;
} Arguments;

#define KEY_LANES 8                       // Threads that share a key's elements.
#define VALUE_LANES 4                     // Threads that share an element's keys.
#define STRETCH (THREADS / VALUE_LANES)  // Elements at a time.

KERNEL {
  BIND_BUFFERS
  LOCAL T pieces[THREADS][KEY_LANES + 1];
  LOCAL T weights[THREADS];
  LOCAL T board[THREADS];
  const Attention is = arg.is;
  i64 row = GROUP;
  const i64 first_key = peel(&row, arg.blocks) * THREADS;
  i64 batch = row;
  const i64 head = peel(&batch, is.heads);
  const i64 query = peel(&batch, is.queries);
  const i64 key_head = quotient(head, is.sharing);
  const int keys = (int)smaller(is.keys - first_key, THREADS);

  const i64 q_start = head_start(is.q, batch, head) + query * is.q.row;
  for (int key = THREAD / KEY_LANES; key < keys; key += THREADS / KEY_LANES) {
    const i64 k_start = head_start(is.k, batch, key_head) + (first_key + key) * is.k.row;
    T piece = 0;
    for (i64 d = THREAD % KEY_LANES; d < is.depth; d += KEY_LANES) {
      piece = fma(q[q_start + d * is.q.element], k[k_start + d * is.k.element], piece);
    }
    pieces[key][THREAD % KEY_LANES] = piece;
  }
  BARRIER();

  T score = -F32_INFINITY;
  if (THREAD < keys) {
    score = 0;
    UNROLL for (int lane = 0; lane < KEY_LANES; ++lane) score += pieces[THREAD][lane];
    score *= OF_BITS(T, is.scale);
    const i64 place = query * is.visible.row + (first_key + THREAD) * is.visible.element;
    if (is.has_visible && visible[head_start(is.visible, batch, head) + place] == 0) score = 0;
    if (is.has_mask) {
      score += mask[head_start(is.mask, batch, head) + query * is.mask.row +
                    (first_key + THREAD) * is.mask.element];
    }
  }
  const Place everyone = {0, 1, THREAD, THREADS, 1};
  T top = is_poison(score) ? -F32_INFINITY : score;
  COMBINE_LANES(top, everyone, board, fmax)
  T total = is_poison(score) ? F32_NAN : weight_of(score, top);
  weights[THREAD] = is_poison(score) ? 0 : total;
  COMBINE_LANES(total, everyone, board, PLUS)

  const i64 record = GROUP * (is.width + 2);
  if (arg.blocks > 1 && THREAD < 2) partials[record + is.width + THREAD] = THREAD ? total : top;
  const i64 v_start = head_start(is.v, batch, key_head) + first_key * is.v.row;
  i64 first = 0;
  do {
    const i64 element = first + THREAD % STRETCH;
    T sum = 0;
    for (int key = THREAD / STRETCH; key < keys && element < is.width; key += VALUE_LANES) {
      sum = fma(weights[key], v[v_start + key * is.v.row + element * is.v.element], sum);
    }
    board[THREAD] = sum;
    BARRIER();
    if (THREAD < STRETCH && element < is.width) {
      UNROLL for (int lane = 1; lane < VALUE_LANES; ++lane) sum += board[THREAD + lane * STRETCH];
      if (arg.blocks > 1) {
        partials[record + element] = sum;
      } else {
        y[row * is.width + element] = attention_result(is, sum, total);
      }
    }
    BARRIER();
  } while ((first += STRETCH) < is.width);
}
