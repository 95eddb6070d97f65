// One thread's share of a product: blocks it for the caches, and packs what needs packing.
#pragma once

#include "backends/cpu/gemm/micro_kernels.h"

namespace oarlock::cpu::gemm {

class Epilogue;

// A right side of this size stays in any second-level cache, beside what it is multiplied with.
constexpr int64_t kChunkFloats = 16384;

struct BlockProduct {
  Rows a;
  // The right side is `packed` if that has data, and otherwise `b`, with any strides.
  Panels packed;
  Matrix b;
  Target c;
  int64_t rows = 0;
  int64_t columns = 0;

  // Optional: the packed panels that this thread will probably want next, with the same strides.
  const float* next = nullptr;
  // Optional: the epilogue whose target c is a part of, and its scratch.
  const Epilogue* epilogue = nullptr;
  std::byte* epilogue_scratch = nullptr;
  // Needed unless the right side is packed: right_scratch_floats().
  float* right_scratch = nullptr;
  // Needed unless the columns of a.matrix are adjacent: left_scratch_floats().
  float* left_scratch = nullptr;

  // Takes the right side from `column` on in a packed matrix, after which come the next columns.
  void use_packed(const Panels& whole, int64_t column, int64_t whole_columns) {
    packed = whole.from(0, column);
    if (column + columns < whole_columns) {
      next = whole.from(0, column + columns).data;
    } else if (whole.panel_stride * whole_columns > kPanel * kChunkFloats) {
      next = whole.data;
    }
  }
};

// `depth` is that of a whole row.
int64_t left_scratch_floats(int64_t rows, int64_t depth);
int64_t right_scratch_floats(int64_t depth, int64_t columns);

void multiply_block(const MicroKernels& kernels, const BlockProduct& product);

}  // namespace oarlock::cpu::gemm
