// What the attention kernels share. A row is one query of one head.
//
// A row's keys come a block at a time. Its weights are exp(score - top), for the greatest score so
// far, and what has been added up is scaled down when that rises. A score that makes the softmax
// NaN gets the weight 0, and poisons the row's total instead.
typedef struct {
  i64 period;  // After which the batch repeats.
  i64 batch, head, row, element;
} Strides;

typedef struct {
  i64 heads, sharing, queries, keys, depth, width;
  i64 scale, has_mask, has_visible, zero_nan_rows;
  Strides q, k, v, mask, visible;
} Attention;

FUNCTION i64 head_start(Strides strides, i64 batch, i64 head) {
  return peel(&batch, strides.period) * strides.batch + head * strides.head;
}

FUNCTION bool is_poison(T score) { return !(score < F32_INFINITY); }

FUNCTION T weight_of(T score, T top) { return score == -F32_INFINITY ? 0 : exp(score - top); }

// A weight of zero still lets NaN and infinity through from the values, so the sum is multiplied.
FUNCTION T attention_result(Attention attention, T sum, T total) {
  if (total > 0) return sum / total;
  return attention.zero_nan_rows || attention.keys == 0 ? sum * 0 : F32_NAN;
}
