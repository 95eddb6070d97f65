// Adds up the parts of a product, or takes the one from the vendor's library, and applies the
// epilogue. A thread for each element.
typedef struct {
  i64 count, parts;
  Result result;
} Arguments;

KERNEL {
  BIND_BUFFERS
  const i64 item = ITEM;
  if (item >= arg.count) return;
  T total = partials[item];
  for (i64 part = 1; part < arg.parts; ++part) total += partials[part * arg.count + item];
  i64 row = item;
  const i64 column = peel(&row, arg.result.columns);
  LOCATE_EXTRAS(row)
  STORE(row, column, total)
}
