// A group for each tile of queries by elements of a value. The scores never leave the group.
typedef struct {
  Attention is;
  i64 width_tiles, query_tiles;
} Arguments;

// Loads `across_count` by `depth_count` elements of a matrix into a tile, and zeros around them.
FUNCTION void load_tile(LOCAL_POINTER T* tile, GLOBAL const T* matrix, i64 start, i64 depth_stride,
                        i64 across_stride, i64 depth_count, i64 across_count) {
  const Share share = share_of(depth_stride, across_stride);
  EACH(i) {
    const int across = share.across + i * SIDE;
    const bool is_inside = share.depth < depth_count && across < across_count;
    tile[share.depth * PITCH + across] =
        is_inside ? matrix[start + share.depth * depth_stride + across * across_stride] : 0;
  }
}

KERNEL {
  BIND_BUFFERS
  LOCAL T left[SIDE * PITCH];
  LOCAL T right[SIDE * PITCH];
  LOCAL T weights[TILE * PITCH];  // [key][query]
  LOCAL T board[SIDE * PITCH];    // For each query, a value from each thread that has it.
  const Attention is = arg.is;
  i64 batch = GROUP;
  const i64 first_element = peel(&batch, arg.width_tiles) * TILE;
  const i64 first_query = peel(&batch, arg.query_tiles) * TILE;
  const i64 head = peel(&batch, is.heads);
  const i64 key_head = quotient(head, is.sharing);
  const i64 queries = is.queries - first_query;
  const i64 q_start = head_start(is.q, batch, head) + first_query * is.q.row;
  const i64 k_start = head_start(is.k, batch, key_head);
  const i64 v_start = head_start(is.v, batch, key_head) + first_element * is.v.element;
  const i64 mask_start = head_start(is.mask, batch, head) + first_query * is.mask.row;
  const i64 visible_start = head_start(is.visible, batch, head) + first_query * is.visible.row;
  const int post = THREAD % SIDE * PITCH + FIRST_ROW;

  T sums[SPAN][SPAN];
  T tops[SPAN];
  T totals[SPAN];  // Over this thread's keys.
  EACH(i) {
    EACH(j) sums[i][j] = 0;
    tops[i] = -F32_INFINITY;
    totals[i] = 0;
  }
  i64 first_key = 0;
  do {
    const i64 keys = smaller(is.keys - first_key, TILE);
    T scores[SPAN][SPAN];
    EACH(i) EACH(j) scores[i][j] = 0;
    i64 d = 0;
    do {
      load_tile(left, q, q_start + d * is.q.element, is.q.element, is.q.row, is.depth - d, queries);
      load_tile(right, k, k_start + first_key * is.k.row + d * is.k.element, is.k.element, is.k.row,
                is.depth - d, keys);
      BARRIER();
      multiply_tiles(left, right, scores);
      BARRIER();
    } while ((d += SIDE) < is.depth);

    EACH(i) {
      T top = tops[i];
      EACH(j) {
        const int query = FIRST_ROW + i;
        const int key = FIRST_COLUMN + j;
        T score = -F32_INFINITY;
        if (query < queries && key < keys) {
          score = scores[i][j] * OF_BITS(T, is.scale);
          const i64 place = query * is.visible.row + (first_key + key) * is.visible.element;
          if (is.has_visible && visible[visible_start + place] == 0) score = 0;
          if (is.has_mask) {
            score += mask[mask_start + query * is.mask.row + (first_key + key) * is.mask.element];
          }
        }
        if (is_poison(score)) totals[i] = F32_NAN;
        scores[i][j] = is_poison(score) ? -F32_INFINITY : score;
        top = fmax(top, scores[i][j]);
      }
      board[post + i] = top;
    }
    BARRIER();
    EACH(i) {
      T top = tops[i];
      for (int lane = 0; lane < SIDE; ++lane) top = fmax(top, board[lane * PITCH + FIRST_ROW + i]);
      const T decay = weight_of(tops[i], top);
      tops[i] = top;
      totals[i] *= decay;
      EACH(j) {
        const T weight = weight_of(scores[i][j], top);
        weights[(FIRST_COLUMN + j) * PITCH + FIRST_ROW + i] = weight;
        totals[i] += weight;
        sums[i][j] *= decay;
      }
    }

    int key = 0;
    do {
      load_tile(right, v, v_start + (first_key + key) * is.v.row, is.v.row, is.v.element,
                keys - key, is.width - first_element);
      BARRIER();
      multiply_tiles(weights + key * PITCH, right, sums);
      BARRIER();
    } while ((key += SIDE) < keys);
  } while ((first_key += TILE) < is.keys);

  EACH(i) board[post + i] = totals[i];
  BARRIER();
  EACH(i) {
    T total = 0;
    for (int lane = 0; lane < SIDE; ++lane) total += board[lane * PITCH + FIRST_ROW + i];
    const i64 query = first_query + FIRST_ROW + i;
    EACH(j) {
      const i64 element = first_element + FIRST_COLUMN + j;
      if (query < is.queries && element < is.width) {
        y[((batch * is.queries + query) * is.heads + head) * is.width + element] =
            attention_result(is, sums[i][j], total);
      }
    }
  }
}
