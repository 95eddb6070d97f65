// Joins the blocks of attention_decode.cl. A thread for each element of y.
typedef struct {
  i64 count;
  Attention is;
  i64 blocks;
} Arguments;

KERNEL {
  BIND_BUFFERS
  const i64 item = ITEM;
  if (item >= arg.count) return;
  const i64 width = arg.is.width;
  i64 row = item;
  const i64 element = peel(&row, width);
  GLOBAL const T* records = partials + row * arg.blocks * (width + 2);
  T top = -F32_INFINITY;
  for (i64 i = 0; i < arg.blocks; ++i) top = fmax(top, records[i * (width + 2) + width]);
  T sum = 0;
  T total = 0;
  for (i64 i = 0; i < arg.blocks; ++i, records += width + 2) {
    const T decay = weight_of(records[width], top);
    sum = fma(decay, records[element], sum);
    total = fma(decay, records[width + 1], total);
  }
  y[item] = attention_result(arg.is, sum, total);
}
