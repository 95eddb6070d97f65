// The products of F(4 x 4, 3 x 3) for a small image, whose few patches would not repay storing the
// transformed weights, even in a cache.
#pragma once

#include "backends/cpu/gemm/conv/winograd_loops.h"

namespace oarlock::cpu::gemm {

struct FewPatches {
  // Inputs and products need room for a multiple of this many patches.
  static constexpr int64_t kGroup = 4;
  // With more, the products repay transforming the weights whole.
  static constexpr int64_t kMost = 2 * kGroup;
  // The row stride of the inputs, and so the greatest depth.
  static constexpr int64_t kSlice = 32;
};

// Takes the place of WinogradKernels::multiply. `next_weights` should be two slices ahead.
using MultiplyPoints = void (*)(const PointProducts& products);
MultiplyPoints few_patch_products(Isa isa);

}  // namespace oarlock::cpu::gemm
