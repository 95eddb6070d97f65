// A second register tile, for AVX-512: 8 x 48 beside 6 x 64. It reads a quarter less of the right
// side for each multiplication, and that comes from the second cache.
#pragma once

#include "backends/cpu/gemm/operands.h"

namespace oarlock::cpu::gemm {

struct TallTile {
  static constexpr int64_t kLanes = 16;  // With these, MicroKernels::multiply takes kRows rows.
  static constexpr int64_t kRows = 8;
  static constexpr int64_t kColumns = 3 * kPanel;
};

}  // namespace oarlock::cpu::gemm
