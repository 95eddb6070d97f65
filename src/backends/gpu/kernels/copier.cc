#include "backends/gpu/kernels/copier.h"

#include <cstdlib>

#include "base/math.h"

namespace oarlock::gpu {
namespace {

// With a shorter side, a tile would be mostly empty, and the cache joins up the reads anyway.
constexpr int64_t kLeastTransposedSide = 8;

Source copying(std::string_view file, DType dtype) {
  return Source{file}.define("T", bits_type(dtype)).reads("x", "T").writes("y", "T");
}

// The axis along which the source's elements lie closest together.
int closest_axis(const Nest& nest) {
  int closest = 0;
  for (int axis = 1; axis < nest.rank(); ++axis) {
    const int64_t stride = std::abs(nest.stride(axis, 0));
    if (stride != 0 && stride < std::abs(nest.stride(closest, 0))) closest = axis;
  }
  return closest;
}

}  // namespace

Copier::Copier(Builder& builder, DType dtype)
    : tile_(int64_t{2} * group_side(builder.capabilities())),
      elements_(builder, copying("copy", dtype)),
      tiles_(builder, copying("transpose", dtype).define("TILE", tile_)) {}

void Copier::reserve_for(const Layout& layout) {
  elements_.reserve_axes(most_nest_axes(layout));
  tiles_.reserve_axes(most_nest_axes(layout));
}

void Copier::plan(const Layout& source, const Shape& target_strides) {
  Nest nest(2);
  for (int axis = source.rank(); axis-- > 0;) {
    nest.add(source.dim(axis), {source.stride(axis), target_strides[axis]});
  }
  const int across = closest_axis(nest);
  const int64_t rows = nest.size(across);
  const int64_t columns = nest.size(0);
  transposes_ = across != 0 && rows >= kLeastTransposedSide && columns >= kLeastTransposedSide;
  if (!transposes_) {
    elements_.start_items(nest.count()).add(nest);
    return;
  }
  nest.take(0);
  nest.take(across);
  const int64_t row_tiles = ceil_div(rows, tile_);
  const int64_t column_tiles = ceil_div(columns, tile_);
  tiles_.start(nest.count() * row_tiles * column_tiles)
      .add({rows, row_tiles, nest.stride(across, 0), nest.stride(across, 1)})
      .add({columns, column_tiles, nest.stride(0, 0), nest.stride(0, 1)})
      .add(nest.rest());
}

void Copier::launch(const KernelArgs& args, const BufferSlice& source, const BufferSlice& target) {
  (transposes_ ? tiles_ : elements_).launch(args, {source, target});
}

}  // namespace oarlock::gpu
