#include "backends/cpu/gemm/partition.h"

#include "backends/cpu/gemm/fine_partition.h"
#include "tests/backends/kernel_harness.h"

namespace oarlock::cpu::gemm {
namespace {

TEST(CpuPartition, BlocksFollowEachOtherAndCoverTheProduct) {
  test::Random random(1);
  for (const Isa isa : available_isas()) {
    const MicroKernels kernels = micro_kernels(isa);
    for (int round = 0; round < 1000; ++round) {
      const auto size_up_to = [&] { return random.integer(1, random.pick({4, 100, 3000})); };
      const ProductSize size{random.pick({1, 1, 5}), size_up_to(), size_up_to(), size_up_to() - 1};
      const int threads = random.pick({1, 2, 3, 16});
      const int64_t most_rows = random.pick({0, 20, 240});
      const Partition partition(size, kernels, threads, most_rows);
      ASSERT_LE(partition.workers(), threads);
      ASSERT_LE(partition.block_rows(), std::max(most_rows, kernels.tile_rows));
      Block next{};
      for (int64_t index = 0; index < partition.blocks(); ++index) {
        const Block block = partition.block(index);
        ASSERT_TRUE(block.batch == next.batch && block.row == next.row &&
                    block.column == next.column);
        ASSERT_TRUE(block.rows > 0 && block.rows <= partition.block_rows());
        ASSERT_TRUE(block.columns > 0 && block.column % kPanel == 0);
        if ((next.column += block.columns) != size.columns) continue;
        next.column = 0;
        if ((next.row += block.rows) == size.rows) next = {next.batch + 1};
      }
      ASSERT_EQ(next.batch, size.batch);
    }
  }
}

// So they are dealt to the workers as evenly as those of the plain partition.
TEST(CpuPartition, FineBlocksCutEachCoarseOneIntoAsManyPieces) {
  test::Random random(2);
  for (const Isa isa : available_isas()) {
    const MicroKernels kernels = micro_kernels(isa);
    for (int round = 0; round < 200; ++round) {
      const auto size_up_to = [&] { return random.integer(1, random.pick({20, 300, 3000})); };
      const ProductSize size{random.pick({1, 3}), size_up_to(), size_up_to(), size_up_to() - 1};
      const int threads = random.pick({1, 2, 3, 16});
      const Partition coarse(size, kernels, threads);
      const FinePartition fine(size, kernels, threads, true);
      ASSERT_EQ(fine.blocks() % coarse.blocks(), 0);
      const int64_t pieces = fine.blocks() / coarse.blocks();
      for (int64_t index = 0; index < coarse.blocks(); ++index) {
        const Block whole = coarse.block(index);
        int64_t column = whole.column;
        for (int64_t number = 0; number < pieces; ++number) {
          const Block piece = fine.block(index * pieces + number);
          ASSERT_TRUE(piece.batch == whole.batch && piece.row == whole.row &&
                      piece.rows == whole.rows);
          ASSERT_TRUE(piece.column == column && column % kPanel == 0 && piece.columns >= 0);
          column += piece.columns;
        }
        ASSERT_EQ(column, whole.column + whole.columns);
      }
    }
    EXPECT_GE(FinePartition({1, 128, 1536, 384}, kernels, 2, true).blocks(), 16);
  }
}

// The share of the workers' time that is work, if each takes the next block when it is free.
double balance_of(const ProductSize& size, const MicroKernels& kernels, int threads) {
  const Partition partition(size, kernels, threads);
  std::vector<int64_t> loads(threads);
  for (int64_t index = 0; index < partition.blocks(); ++index) {
    const Block block = partition.block(index);
    *std::ranges::min_element(loads) += block.rows * block.columns;
  }
  return static_cast<double>(size.batch * size.rows * size.columns) /
         static_cast<double>(threads * std::ranges::max(loads));
}

TEST(CpuPartition, KeepsManyThreadsEvenlyBusy) {
  struct Processor {
    int64_t lanes, tile_columns, second_cache;
  };
  // NEON, AVX2 and AVX-512, whichever this is.
  for (const auto [lanes, tile_columns, second_cache] : {Processor{4, 16, 1 << 20},
                                                         {8, 16, 256 << 10},
                                                         {8, 16, 512 << 10},
                                                         {8, 16, 2 << 20},
                                                         {16, 64, 1 << 20},
                                                         {16, 64, 2 << 20}}) {
    MicroKernels kernels = micro_kernels(default_isa(), {32 << 10, second_cache});
    kernels.lanes = lanes;
    kernels.tile_rows = 6;
    kernels.tile_columns = tile_columns;
    for (const int threads : {2, 3, 6, 8, 12, 16, 24, 32, 64}) {
      for (const int64_t rows : {1, 16, 49, 77, 128, 197, 784, 1500, 3136}) {
        for (const int64_t columns : {64, 256, 384, 768, 1000, 2304, 3072, 50257}) {
          const ProductSize size{1, rows, columns, 768};
          // No cut can share out fewer than a few register tiles for each thread.
          const int64_t tiles = (rows + 5) / 6 * (columns / (rows < 6 ? 64 : tile_columns));
          if (tiles < 8 * threads) continue;
          EXPECT_GT(balance_of(size, kernels, threads), 0.85)
              << rows << " x " << columns << " on " << threads << " by " << lanes << ", with "
              << second_cache;
        }
      }
    }
  }
}

TEST(CpuPartition, BlocksFollowTheCaches) {
  const auto rows_with = [](const CacheSizes& caches) {
    return Partition({1, 4096, 1024, 1024}, micro_kernels(default_isa(), caches), 1).block_rows();
  };
  EXPECT_LT(rows_with({32 << 10, 256 << 10}), rows_with({32 << 10, 1024 << 10}));
}

TEST(CpuPartition, SharesOnlyWhatIsWorthIt) {
  const MicroKernels kernels = micro_kernels(default_isa());
  EXPECT_EQ(Partition({1, 8, 32, 32}, kernels, 4).blocks(), 1);
  EXPECT_EQ(Partition({1, 1, 4096, 1024}, kernels, 4).workers(), 4);
  EXPECT_EQ(Partition({1, 2100, 64, 64}, kernels, 2).blocks() % 2, 0);
  // Even one thread must come back often enough to be stopped.
  const ProductSize huge{1, 200, 20000, 4000};
  EXPECT_LT(huge.flops() / Partition(huge, kernels, 1).blocks(), 2e9);
}

}  // namespace
}  // namespace oarlock::cpu::gemm
