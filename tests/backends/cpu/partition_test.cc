#include "backends/cpu/gemm/partition.h"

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
