#include "backends/cpu/gemm/conv/patches.h"

namespace oarlock::cpu::gemm {

Patches::Patches(const Attributes& attributes)
    : down_{attributes.ints("dilations")[0]}, across_{attributes.ints("dilations")[1]} {}

void Patches::prepare(const KernelShapes& shapes, int64_t tile) {
  const auto measure = [&](Axis& axis, int index) {
    axis.tile = tile;
    axis.pad = shapes.dims[index];
    axis.input = shapes.inputs[0].dim(index + 1);
    axis.output = shapes.outputs[0].dim(index + 1);
    const int64_t span = tile * axis.dilation;
    axis.patches = axis.output / span * axis.dilation + std::min(axis.output % span, axis.dilation);
  };
  measure(down_, 0);
  measure(across_, 1);
  channels_ = shapes.inputs[0].dim(3);
  count_ = shapes.inputs[0].dim(0) * down_.patches * across_.patches;
}

Patches::Place Patches::place_of(int64_t patch) const {
  const auto start = [](const Axis& axis, int64_t index) {
    return index / axis.dilation * axis.dilation * axis.tile + index % axis.dilation;
  };
  const int64_t line = patch / across_.patches;
  const int64_t y = start(down_, line % down_.patches);
  const int64_t x = start(across_, patch % across_.patches);
  return {line / down_.patches, y, x, y % down_.dilation, x % across_.dilation};
}

void Patches::find_pixels(const Place& place, const float* input, const float* zeros,
                          Pixels& pixels) const {
  const int64_t side = down_.tile + 2;
  const int64_t left = place.x - across_.pad;
  const int64_t step = across_.dilation;
  const bool is_inside = left >= 0 && left + (side - 1) * step < across_.input;
  const float** entry = pixels.data();
  for (int64_t i = 0, y = place.y - down_.pad; i < side; ++i, y += down_.dilation) {
    if (y < 0 || y >= down_.input) {
      entry = std::fill_n(entry, side, zeros);
      continue;
    }
    const float* line = input + (place.image * down_.input + y) * across_.input * channels_;
    for (int64_t j = 0, x = left; j < side; ++j, x += step) {
      *entry++ = is_inside || (x >= 0 && x < across_.input) ? line + x * channels_ : zeros;
    }
  }
}

void Patches::run_rest(const Epilogue& epilogue, Place place, int64_t count, int64_t column,
                       int64_t columns, std::byte* scratch) const {
  if (!epilogue.has_rest()) return;
  while (count > 0) {
    TileTarget tile = target(place, epilogue.target().from(0, column));
    // Without dilation, patches that lie side by side make one wide tile.
    while (advance(place), --count > 0 && tile.pixel_rows == 1 && place.x > 0) {
      tile.width += across_.outputs_from(place.x);
    }
    const int64_t at_once = tile.pixel_rows == 1 ? tile.width : 1;
    for (int64_t y = 0; y < tile.height; ++y) {
      for (int64_t x = 0; x < tile.width; x += at_once) {
        epilogue.run_rest(tile.c.from(y * tile.line_rows + x * tile.pixel_rows, 0), at_once,
                          columns, scratch);
      }
    }
  }
}

}  // namespace oarlock::cpu::gemm
