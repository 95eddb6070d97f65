// A convolution as a matrix product for each group of channels: a row for each window, and a depth
// of taps times channels. The windows are gathered straight into the tile, a channel to a thread.
typedef struct {
  Tiling tiling;
  Window window;
  i64 channels, group_inputs, group_outputs, depth, group_stride;
  WeightStrides w;
  Result result;
} Arguments;

KERNEL {
  BIND_BUFFERS
  LOCAL T left[SIDE * PITCH];
  LOCAL T right[SIDE * PITCH];
  const Piece piece = piece_of(arg.tiling, GROUP, arg.result.rows, arg.group_outputs, arg.depth);
  const i64 group = piece.matrix;

  const Share of_x = share_of(1, 0);
  const Share of_w = share_of(0, 1);
  Corner corners[SPAN];
  EACH(i) corners[i] = corner_of(arg.window, piece.first_row + of_x.across + i * SIDE);

  T sums[SPAN][SPAN];
  EACH(i) EACH(j) sums[i][j] = 0;
  i64 channel = arg.group_inputs;
  i64 pixels[SPAN];
  EACH(i) pixels[i] = -1;
  i64 w_at = group * arg.group_stride + weight_at(arg.w, piece.begin + of_w.depth, 0);
  i64 k = piece.begin;
  do {
    if (channel >= arg.group_inputs) {  // This thread has moved on to another tap.
      i64 tap = k + of_x.depth;
      channel = peel(&tap, larger(arg.group_inputs, 1));
      const i64 dx = peel(&tap, arg.window.x.taps) * arg.window.x.dilation;
      const i64 dy = peel(&tap, arg.window.y.taps) * arg.window.y.dilation;
      EACH(i) pixels[i] = pixel_at(arg.window, corners[i], tap * arg.window.z.dilation, dy, dx);
    }
    EACH(i) {
      const int row = of_x.across + i * SIDE;
      const int column = of_w.across + i * SIDE;
      const bool has_x = row < piece.rows && k + of_x.depth < piece.end && pixels[i] >= 0;
      const bool has_w = column < piece.columns && k + of_w.depth < piece.end;
      const i64 x_at = pixels[i] * arg.channels + group * arg.group_inputs + channel;
      left[of_x.depth * PITCH + row] = has_x ? (T)x[x_at] : 0;
      right[of_w.depth * PITCH + column] =
          has_w ? (T)w[w_at + weight_at(arg.w, 0, piece.first_column + column)] : 0;
    }
    BARRIER();
    multiply_tiles(left, right, sums);
    BARRIER();
    channel += SIDE;
    w_at += SIDE / 4 * arg.w.row_group;
  } while ((k += SIDE) < piece.end);
  STORE_TILE(sums, piece, 0, group * arg.group_outputs)
}
