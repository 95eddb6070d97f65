// Applies the updates to y, which holds a copy of x. Only updates in one line can meet, so a thread
// that takes a whole line in order gives exactly the result of doing them all in order.
//
// Without a reduction, long lines take three launches with a thread for each update instead. They
// find the last update of each element in `claims`, which has the shape of y.
enum { kReplace, kAdd, kMultiply, kMin, kMax };
enum { kWholeLines, kClearClaims, kClaim, kApplyClaims };

typedef struct {
  i64 count, stage, reduction;
  i64 size, lines, updates_per_line;
  i64 index_stride, update_stride, y_stride;  // Along the axis.
  NEST(3) nest;                               // Of the same three, over the other axes.
} Arguments;

FUNCTION T updated(T old, T update, i64 reduction) {
  if (reduction == kAdd) return (T)((WRAPPING)old + (WRAPPING)update);
  if (reduction == kMultiply) return (T)((WRAPPING)old * (WRAPPING)update);
  return reduction == kMin ? LEAST(old, update) : GREATEST(old, update);
}

KERNEL {
  BIND_BUFFERS
  i64 first = ITEM;
  if (first >= arg.count) return;
  const i64 line = peel(&first, arg.lines);
  LOCATE(at, 3, arg.nest, line)
  const i64 end = arg.stage == kWholeLines ? arg.updates_per_line : first + 1;
  for (i64 i = first; i < end; ++i) {
    const i64 index =
        checked_index(indices[at[0] + i * arg.index_stride], arg.size, fault, launch.tag);
    if (index < 0) continue;
    const i64 target = at[2] + index * arg.y_stride;
    if (arg.stage == kClearClaims) {
      claims[target] = 0;
    } else if (arg.stage == kClaim) {
      raise_to(claims + target, (i32)i);
    } else if (arg.stage == kWholeLines || claims[target] == i) {
      const T update = updates[at[1] + i * arg.update_stride];
      y[target] = arg.reduction == kReplace ? update : updated(y[target], update, arg.reduction);
    }
  }
}
