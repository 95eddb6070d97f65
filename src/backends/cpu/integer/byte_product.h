// The blocked 8-bit product, which matrix products and convolutions share. Its sums are exact on
// every instruction set. After prepare(), threads may share it, each with its own scratch.
#pragma once

#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/gemm/scratch.h"
#include "backends/cpu/integer/byte_loops.h"
#include "backends/cpu/integer/byte_operands.h"
#include "backends/cpu/integer/byte_packing.h"
#include "backends/cpu/integer/byte_tiles.h"

namespace oarlock::cpu {

class ByteProduct {
 public:
  // With the quickest tiles that the processor has.
  explicit ByteProduct(Isa isa);
  ByteProduct(Isa isa, const ByteTiles& tiles);

  // For the names of kernels: "dot", "widened" or "portable".
  std::string_view method() const { return tiles_.method; }

  // size.depth is the length of a row of the left side: segments * length.
  void prepare(const gemm::ProductSize& size, int threads);
  // Run its blocks with gemm::for_each_tile().
  const gemm::Partition& partition() const { return partition_; }
  // For one worker. A multiple of 64, which it must be aligned to.
  size_t scratch_bytes() const { return scratch_.bytes(); }

  // Computes one block. Row 0 of `a` is the block's first. `b` and `target` are those of the whole
  // matrix, so block.batch is the caller's business. With an epilogue, target.floats is a part of
  // its target(), and the rest of it runs while the results are in cache.
  void multiply(const ByteRows& a, const BytePanels& b, const ByteTarget& target,
                const gemm::Block& block, std::byte* scratch,
                const gemm::Epilogue* epilogue = nullptr,
                std::byte* epilogue_scratch = nullptr) const;

 private:
  struct Job;

  void multiply_columns(const Job& job, int64_t first, int64_t count) const;
  // The depth [start, start + count) of every row, and after them the zero point's if needed.
  void pack_rows(const Job& job, int64_t start, int64_t count) const;
  void finish_strip(const Job& job, int32_t* sums, int64_t column, int64_t columns) const;

  ByteTiles tiles_;
  BytePacking packing_;
  ByteLoops loops_;
  gemm::MicroKernels kernels_;

  int64_t depth_ = 0;
  int64_t slice_depth_ = 0;
  int64_t row_bytes_ = 0;
  gemm::Partition partition_;
  gemm::ScratchLayout scratch_;
  gemm::ScratchPart<std::byte> left_;
  gemm::ScratchPart<int32_t> row_sums_;
  gemm::ScratchPart<int32_t> sums_;
  gemm::ScratchPart<std::byte> tile_scratch_;
};

}  // namespace oarlock::cpu
