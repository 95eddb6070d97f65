// Windows over three spatial axes, outermost first. The host adds axes of size 1 to fewer.
typedef struct {
  i64 size, windows, taps, stride, dilation, before, after;
} WindowAxis;

typedef struct {
  WindowAxis z, y, x;
} Window;

// Where a window's first tap lies.
typedef struct {
  i64 image, z, y, x;
} Corner;

// Windows are numbered in row-major order, through all the images.
FUNCTION Corner corner_of(Window window, i64 number) {
  Corner corner;
  corner.x = peel(&number, window.x.windows) * window.x.stride - window.x.before;
  corner.y = peel(&number, window.y.windows) * window.y.stride - window.y.before;
  corner.z = peel(&number, window.z.windows) * window.z.stride - window.z.before;
  corner.image = number;
  return corner;
}

// The number of the pixel that lies that far from the corner, or -1 outside the image.
FUNCTION i64 pixel_at(Window window, Corner corner, i64 dz, i64 dy, i64 dx) {
  const i64 z = corner.z + dz;
  const i64 y = corner.y + dy;
  const i64 x = corner.x + dx;
  const bool is_inside =
      (u64)z < (u64)window.z.size && (u64)y < (u64)window.y.size && (u64)x < (u64)window.x.size;
  return is_inside ? ((corner.image * window.z.size + z) * window.y.size + y) * window.x.size + x
                   : -1;
}

// How many of 0, gap, 2 gap, ..., of which there are `count`, lie below `limit`.
FUNCTION i64 count_below(i64 limit, i64 gap, i64 count) {
  if (limit <= 0) return 0;
  return smaller(gap == 1 ? limit : quotient(limit + gap - 1, gap), count);
}
