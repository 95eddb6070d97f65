#include "backends/cpu/gemm/patches.h"

#include "base/math.h"

namespace oarlock::cpu::gemm {

Patches::Patches(int64_t kernel, int64_t tile_height, int64_t tile_width)
    : down_{tile_height, tile_height + kernel - 1}, across_{tile_width, tile_width + kernel - 1} {
  OARLOCK_ASSERT(down_.side * across_.side <= kMostPixels);
}

void Patches::prepare(const KernelShapes& shapes) {
  const auto measure = [&](Axis& axis, int index) {
    axis.pad = shapes.dims[index];
    axis.input = shapes.inputs[0].dim(index + 1);
    axis.output = shapes.outputs[0].dim(index + 1);
    axis.patches = ceil_div(axis.output, axis.tile);
  };
  measure(down_, 0);
  measure(across_, 1);
  channels_ = shapes.inputs[0].dim(3);
  count_ = shapes.inputs[0].dim(0) * down_.patches * across_.patches;
  for (int64_t y = 0; y < down_.side; ++y) {
    for (int64_t x = 0; x < across_.side; ++x) {
      offsets_[y * across_.side + x] = (y * across_.input + x) * channels_;
    }
  }
}

Patches::Run Patches::run_at(int64_t begin, int64_t end) const {
  const int64_t line = begin / across_.patches;
  const int64_t first = begin % across_.patches;
  const int64_t count = std::min(end - begin, across_.patches - first);
  const int64_t y = line % down_.patches * down_.tile;
  const int64_t x = first * across_.tile;
  return {count,
          line / down_.patches,
          y,
          x,
          std::min(down_.tile, down_.output - y),
          std::min(count * across_.tile, across_.output - x)};
}

void Patches::find_pixels(const Run& run, int64_t patch, const float* input, const float* zeros,
                          Pixels& pixels) const {
  const int64_t top = run.y - down_.pad;
  const int64_t left = run.x + patch * across_.tile - across_.pad;
  const int64_t first = ((run.image * down_.input + top) * across_.input + left) * channels_;
  const int64_t side = across_.side;
  const int64_t count = down_.side * side;
  if (top >= 0 && left >= 0 && top + down_.side <= down_.input && left + side <= across_.input) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) pixels[i] = input + (first + offsets_[i]);
    return;
  }
  std::fill_n(pixels.begin(), count, zeros);
  const int64_t height = std::min(down_.side, down_.input - top);
  const int64_t width = std::min(side, across_.input - left);
  for (int64_t y = std::max<int64_t>(-top, 0); y < height; ++y) {
    for (int64_t x = std::max<int64_t>(-left, 0); x < width; ++x) {
      pixels[y * side + x] = input + (first + offsets_[y * side + x]);
    }
  }
}

void Patches::run_rest(const Epilogue& epilogue, const Run& run, int64_t column, int64_t columns,
                       std::byte* scratch) const {
  if (!epilogue.has_rest()) return;
  const Target first = target(run, 0, epilogue.target()).c;
  for (int64_t y = 0; y < run.height; ++y) {
    epilogue.run_rest(first.from(y * across_.output, column), run.width, columns, scratch);
  }
}

}  // namespace oarlock::cpu::gemm
