#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <latch>

#include "runtime/sched/cpu_count.h"
#include "runtime/sched/team.h"
#include "runtime/sched/work_stealing_pool.h"
#include "tests/runtime/test_pools.h"

namespace oarlock::testing {
namespace {

void run_on_team(const std::shared_ptr<ThreadPool>& pool,
                 const std::function<void(Worker&)>& body) {
  struct Whole final : Work {
    void run(Worker& worker) noexcept override {
      (*body)(worker);
      worker.team().finish(worker);
    }
    const std::function<void(Worker&)>* body = nullptr;
  } whole;
  whole.body = &body;
  const RunOptions options;
  const Ref team(new Team(pool, pool->concurrency(), true));
  team->control().begin(options, nullptr);
  team->run_to_end(whole);
}

TEST(ForEach, RunsEveryTileOnceAndNeverSharesAWorkerIndex) {
  for (const auto& pool : awkward_pools()) {
    run_on_team(pool, [&](Worker& worker) {
      for (int64_t tiles = 0; tiles < 200; ++tiles) {
        std::vector<int> visits(tiles);
        std::vector<std::atomic<int>> busy(pool->concurrency());
        worker.for_each(tiles, [&](int64_t tile, int index) {
          EXPECT_EQ(busy.at(index).fetch_add(1, std::memory_order_relaxed), 0);
          ++visits[tile];
          busy[index].fetch_sub(1, std::memory_order_relaxed);
        });
        EXPECT_EQ(visits, std::vector<int>(tiles, 1));
      }
    });
  }
}

TEST(ForEach, TilesRunAtTheSameTime) {
  run_on_team(std::make_shared<WorkStealingPool>(3), [](Worker& worker) {
    std::latch all_started(3);
    std::vector<int> workers(3);
    worker.for_each(3, [&](int64_t tile, int index) {
      workers[tile] = index;
      all_started.arrive_and_wait();
    });
    std::ranges::sort(workers);
    EXPECT_EQ(workers, (std::vector{0, 1, 2}));
  });
}

TEST(ForEach, RethrowsATilesExceptionAndStaysUsable) {
  for (const auto& pool : awkward_pools()) {
    run_on_team(pool, [](Worker& worker) {
      const auto throw_at_40 = [](int64_t tile, int) {
        if (tile == 40) throw std::domain_error("tile");
      };
      EXPECT_THROW(worker.for_each(64, throw_at_40), std::domain_error);
      std::atomic<int> count = 0;
      worker.for_each(64, [&](int64_t, int) { ++count; });
      EXPECT_EQ(count, 64);
    });
  }
}

TEST(ForEach, StopsBetweenTiles) {
  for (const auto& pool : awkward_pools()) {
    run_on_team(pool, [&](Worker& worker) {
      std::atomic<int> count = 0;
      const auto stop = [&](int64_t, int) {
        ++count;
        worker.team().control().stop({ErrorKind::kCancelled, "enough"});
      };
      EXPECT_THROW(worker.for_each(1000, stop), Error);
      EXPECT_LE(count, pool->concurrency());
    });
  }
}

TEST(Team, AsksForNoHelpWhileCallersFillThePool) {
  const auto pool = std::make_shared<HoardingPool>();
  // Each level of nesting stands for one more thread that is inside a run.
  const std::function<size_t(int)> offers_among = [&](int callers) {
    size_t offers = 0;
    run_on_team(pool, [&](Worker& worker) {
      if (callers == 1) worker.for_each(100, [](int64_t, int) {});
      offers = callers == 1 ? pool->take().size() : offers_among(callers - 1);
    });
    return offers;
  };
  EXPECT_EQ(offers_among(4), 0);
  EXPECT_EQ(offers_among(3), 1);
  EXPECT_EQ(offers_among(1), 3);
}

TEST(WakePolicy, HoldsBackOnlyAfterAShortRunAndAnIdleSpell) {
  constexpr int64_t kShort = WakePolicy::kShortRun;
  constexpr int64_t kIdle = 2 * WakePolicy::kIdleSpell;
  WakePolicy policy;
  EXPECT_TRUE(policy.should_ask(kIdle));
  policy.end_run(kIdle + 10);
  EXPECT_TRUE(policy.should_ask(kIdle + 20));
  policy.end_run(kIdle + 30);

  EXPECT_FALSE(policy.should_ask(2 * kIdle));
  EXPECT_FALSE(policy.should_ask(2 * kIdle + kShort / 2));
  EXPECT_TRUE(policy.should_ask(2 * kIdle + kShort));
  policy.end_run(2 * kIdle + 2 * kShort);
  EXPECT_TRUE(policy.should_ask(4 * kIdle));
}

TEST(WorkStealingPool, OthersTakeWhatABusyWorkerQueued) {
  WorkStealingPool pool(2);
  const auto all_done = std::make_shared<std::latch>(100);
  pool.submit(make_task([&pool, all_done] {
    for (int i = 0; i < 99; ++i) pool.submit(make_task([all_done] { all_done->count_down(); }));
    all_done->arrive_and_wait();
  }));
  all_done->wait();
  EXPECT_TRUE(all_done->try_wait());
}

TEST(WorkStealingPool, FinishesWhatIsQueuedAfterItIsDestroyed) {
  const auto all_done = std::make_shared<std::latch>(50);
  {
    WorkStealingPool pool(2);
    for (int i = 0; i < 50; ++i) pool.submit(make_task([all_done] { all_done->count_down(); }));
  }
  all_done->wait();
  EXPECT_TRUE(all_done->try_wait());
}

TEST(PoolRegistry, FindsFactoriesByNameAndDeviceType) {
  register_pool("sized", "cpu",
                [](int threads) { return std::make_shared<WorkStealingPool>(threads); });
  EXPECT_EQ(create_pool("sized", "cpu", 5)->concurrency(), 5);
  EXPECT_THROW(create_pool("sized", "cuda", 5), Error);
  EXPECT_EQ(create_pool("default", "cpu", 1), create_pool("default", "cpu", 0));
  EXPECT_EQ(create_pool("default", "cpu", 0)->concurrency(), usable_cpu_count());
}

class CgroupQuota : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }
  std::optional<int> quota() const { return cgroup_cpu_quota(root_ / "membership", root_); }

 private:
  const std::filesystem::path root_ =
      ::testing::TempDir() + "oarlock-cgroup-" + std::to_string(getpid());
};

TEST_F(CgroupQuota, TakesTheTightestAncestorInVersion2) {
  write("membership", "0::/pods/mine\n");
  write("pods/mine/cpu.max", "max 100000\n");
  EXPECT_EQ(quota(), std::nullopt);
  write("cpu.max", "800000 100000\n");
  write("pods/cpu.max", "250000 100000\n");
  EXPECT_EQ(quota(), 3);
}

TEST_F(CgroupQuota, ReadsVersion1InsideAContainer) {
  write("membership", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
  write("cpu/cpu.cfs_period_us", "100000\n");
  write("cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(quota(), std::nullopt);
  write("cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(quota(), 1);
}

TEST(CpuCount, FollowsTheAffinityMask) {
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(usable_cpu_count(), 1);
  }).join();
}

}  // namespace
}  // namespace oarlock::testing
