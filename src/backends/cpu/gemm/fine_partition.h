// A Partition that makes use of operands that are read in place: a packed right side, and a left
// side whose columns are adjacent. It chooses the register tile too. Immutable.
//
// Cores are seldom equally fast, so each block is cut further, into the chunks of columns that its
// worker would take in turn anyway. That costs nothing, and the others can take over the last ones.
#pragma once

#include "backends/cpu/gemm/partition.h"

namespace oarlock::cpu::gemm {

// The kernels, with the register tile that suits a block of this size whose right side is packed.
MicroKernels with_best_tile(MicroKernels kernels, int64_t rows, int64_t columns);

class FinePartition {
 public:
  FinePartition() = default;
  // Unless the operands are `in_place`, this is a plain Partition with the same kernels.
  FinePartition(const ProductSize& size, const MicroKernels& kernels, int threads, bool in_place,
                int64_t most_rows = Partition::kMostRows);

  // To multiply the blocks with. Their slices may be too deep for operands that need scratch.
  const MicroKernels& kernels() const { return kernels_; }

  int64_t blocks() const { return coarse_.blocks() * pieces_; }
  int64_t block_rows() const { return coarse_.block_rows(); }
  int workers() const { return coarse_.workers(); }
  // It may have no columns.
  Block block(int64_t index) const;

 private:
  MicroKernels kernels_{};
  Partition coarse_;
  int64_t pieces_ = 1;  // Of each coarse block.
};

}  // namespace oarlock::cpu::gemm
