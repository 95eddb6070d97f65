// For groups with so few outputs that tiles would be nearly empty, as in a depthwise convolution.
// A thread for each element, so that neighbours read neighbouring channels.
typedef struct {
  i64 count;
  Window window;
  i64 channels, group_inputs, group_outputs, depth, group_stride;
  WeightStrides w;
  Result result;
} Arguments;

KERNEL {
  BIND_BUFFERS
  i64 row = ITEM;
  if (row >= arg.count) return;
  const i64 column = peel(&row, arg.result.columns);
  i64 group = column;
  const i64 output = peel(&group, arg.group_outputs);
  const Window window = arg.window;
  const Corner corner = corner_of(window, row);

  T total = 0;
  i64 w_at = group * arg.group_stride + weight_at(arg.w, 0, output);
  for (i64 i = 0; i < window.z.taps && arg.depth > 0; ++i) {
    for (i64 j = 0; j < window.y.taps; ++j) {
      for (i64 k = 0; k < window.x.taps; ++k) {
        const i64 pixel = pixel_at(window, corner, i * window.z.dilation, j * window.y.dilation,
                                   k * window.x.dilation);
        const i64 x_at = pixel * arg.channels + group * arg.group_inputs;
        for (i64 channel = 0; channel < arg.group_inputs; ++channel, w_at += arg.w.row) {
          const T value = pixel >= 0 ? (T)x[x_at + channel] : 0;
          total = MULTIPLY_ADD(value, (T)w[w_at], total);
        }
      }
    }
  }
  LOCATE_EXTRAS(row)
  STORE(row, column, total)
}
