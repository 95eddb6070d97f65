// Sessions under concurrency: awkward pools, stopping, errors, destruction and fork.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <future>
#include <set>

#include "base/math.h"
#include "tests/api/test_models.h"
#include "tests/runtime/test_pools.h"

namespace oarlock::testing {
namespace {

struct Outcome {
  std::vector<Value> outputs;
  std::optional<Error> error;
};

std::future<Outcome> start(const Session& session, std::vector<Value> inputs,
                           const RunOptions& options = {}) {
  auto promise = std::make_shared<std::promise<Outcome>>();
  session.run_async(std::move(inputs), options,
                    [promise](std::vector<Value> outputs, std::optional<Error> error) {
                      // A copy of the text: an exception's own is shared in a way that
                      // ThreadSanitizer cannot see.
                      if (error) error = Error(error->kind(), error->what());
                      promise->set_value({std::move(outputs), std::move(error)});
                    });
  return promise->get_future();
}

Error error_of(const Session& session, const std::vector<Value>& inputs,
               const RunOptions& options = {}) {
  try {
    run(session, inputs, options);
  } catch (const Error& error) {
    return error;
  }
  return {ErrorKind::kInternal, "the run succeeded"};
}

void expect_close(const std::vector<double>& actual, const std::vector<double>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  double worst = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (const double error = std::abs(actual[i] - expected[i]); !(error <= worst)) worst = error;
  }
  EXPECT_LE(worst, 1e-6);
}

std::vector<Value> endless() { return {random_rows(1), integers({}, kInt64Max)}; }

SessionOptions on(std::shared_ptr<ThreadPool> pool) { return {"cpu", 0, std::move(pool)}; }

TEST(Session, GivesTheSameAnswerOnEveryPool) {
  const auto program = branches_model(16, 3);
  const Session serial(program, {"cpu", 1, nullptr});
  for (const auto& pool : awkward_pools()) {
    const Session session(program, on(pool));
    // Few rows make it a graph of serial kernels, and many make the kernels spread too.
    for (const int64_t rows : {16, 0, 1, 300, 16}) {
      const std::vector<Value> inputs{random_rows(rows)};
      const std::vector<double> expected = run(serial, inputs);
      for (int repeat = 0; repeat < 4; ++repeat) expect_close(run(session, inputs), expected);
    }
  }
}

TEST(Session, RunsEachKernelOncePerRun) {
  const Session session(branches_model(16, 3), on(std::make_shared<ShufflingPool>(3, 4)));
  const std::vector<Value> inputs{random_rows(16)};
  const Profile profile = session.profile(inputs, 100);
  EXPECT_GE(profile.kernels.size(), 16 * 4);
  for (const KernelProfile& kernel : profile.kernels)
    EXPECT_EQ(kernel.calls, 100) << kernel.nodes[0];
}

TEST(Session, ServesManyThreadsAtOnce) {
  const Session session(branches_model(8, 2), {});
  const Session deferred(deferred_model(), {});
  std::vector<std::jthread> threads;
  for (int64_t rows = 1; rows <= 6; ++rows) {
    threads.emplace_back([&, rows, expected = run(session, {random_rows(rows * 8)})] {
      for (int repeat = 0; repeat < 30; ++repeat) {
        expect_close(run(session, {random_rows(rows * 8)}), expected);
        EXPECT_EQ(run(deferred, {random_rows(rows), integers({1}, repeat % 2)}).size(),
                  repeat % 2 ? rows : kWidth);
        if (repeat % 10 == rows) session.trim();
      }
    });
  }
}

TEST(Session, RunsOnTheOnlyWorkerOfItsOwnPool) {
  const auto pool = std::make_shared<ShufflingPool>(1, 4);
  const Session session(branches_model(16, 3), on(pool));
  const std::vector<Value> inputs{random_rows(200)};
  const auto result = std::make_shared<std::promise<std::vector<double>>>();
  pool->submit(make_task([&, result] { result->set_value(run(session, inputs)); }));
  const std::vector<double> from_worker = result->get_future().get();
  expect_close(from_worker, run(session, inputs));
}

TEST(Session, TasksMayRunAfterItHasGone) {
  const auto pool = std::make_shared<HoardingPool>();
  run(Session(branches_model(16, 3), on(pool)), {random_rows(16)});
  std::vector<Task> late = pool->take();
  EXPECT_FALSE(late.empty());
  for (Task& task : late) task();
}

TEST(Session, StartsNoThreadsWhenGivenAPool) {
  const auto threads = [] {
    std::set<std::string> ids;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task"))
      ids.insert(entry.path());
    return ids;
  };
  const auto before = threads();
  const Session session(branches_model(16, 3), on(std::make_shared<HoardingPool>()));
  run(session, {random_rows(300)});
  EXPECT_TRUE(std::ranges::includes(before, threads()));
}

TEST(Session, NamesTheFailingNodeAndStaysUsable) {
  const auto program = gather_model();
  for (const auto& pool : awkward_pools()) {
    const Session session(program, on(pool));
    const std::vector<double> expected = run(session, {random_rows(32), integers({1}, 0)});
    for (int repeat = 0; repeat < 5; ++repeat) {
      const Error error = error_of(session, {random_rows(32), integers({1}, 99)});
      EXPECT_EQ(error.kind(), ErrorKind::kInput);
      EXPECT_TRUE(std::string_view(error.what()).starts_with("node 'pick': ")) << error.what();
      expect_close(run(session, {random_rows(32), integers({1}, 0)}), expected);
    }
  }
}

TEST(Session, StopsAnEndlessLoop) {
  const Session session(loop_model(), {});
  EXPECT_EQ(error_of(session, endless(), {0.01}).kind(), ErrorKind::kTimeout);
  EXPECT_EQ(error_of(session, endless(), {0.0}).kind(), ErrorKind::kTimeout);
  EXPECT_EQ(error_of(session, endless(), {-1.0}).kind(), ErrorKind::kInput);
  EXPECT_EQ(error_of(session, endless(), {{}, {}, [] { return true; }}).kind(),
            ErrorKind::kCancelled);
  EXPECT_EQ(start(session, endless(), {0.01}).get().error->kind(), ErrorKind::kTimeout);

  const auto cancellation = std::make_shared<Cancellation>();
  std::future<Outcome> cancelled = start(session, endless(), {{}, cancellation});
  EXPECT_EQ(cancelled.wait_for(std::chrono::milliseconds(10)), std::future_status::timeout);
  cancellation->request();
  EXPECT_EQ(cancelled.get().error->kind(), ErrorKind::kCancelled);

  const Tensor x = random_rows(1);
  EXPECT_EQ(run(session, {x, integers({}, 3)})[5], 4 * x.to_doubles()[5]);
}

TEST(Session, AsynchronousRunsOverlap) {
  const auto program = branches_model(16, 3);
  for (const auto& pool : {create_pool("default", "cpu", 0), create_pool("inline", "cpu", 0),
                           std::shared_ptr<ThreadPool>(new ShufflingPool(3, 4))}) {
    const Session session(program, on(pool));
    std::vector<std::future<Outcome>> futures(24);
    for (size_t i = 0; i < futures.size(); ++i) futures[i] = start(session, {random_rows(16, i)});
    for (size_t i = 0; i < futures.size(); ++i) {
      expect_close(futures[i].get().outputs.at(0).as_tensor().to_doubles(),
                   run(session, {random_rows(16, i)}));
    }
  }
}

TEST(Session, AnAsynchronousRunFailsIfThePoolWillNotHaveIt) {
  const auto program = branches_model(2, 1);
  for (const auto reply : {SubmitterPool::Reply::kDropsIt, SubmitterPool::Reply::kThrows}) {
    const Session session(program, on(std::make_shared<SubmitterPool>(reply)));
    EXPECT_EQ(start(session, {random_rows(1)}).get().error->kind(), ErrorKind::kDevice);
  }
  const auto pool = std::make_shared<HoardingPool>();
  const Session session(program, on(pool));
  std::future<Outcome> queued = start(session, {random_rows(1)});
  pool->take();
  EXPECT_EQ(queued.get().error->kind(), ErrorKind::kDevice);
}

TEST(Session, MayBeDestroyedInMidRun) {
  const auto program = loop_model();
  for (int delay = 0; delay < 20; ++delay) {
    // The run is then the last owner of the pool too.
    auto session = std::make_unique<Session>(program, on(std::make_shared<ShufflingPool>(2, 2)));
    std::future<Outcome> outcome = start(*session, endless());
    std::this_thread::sleep_for(std::chrono::microseconds(100 * delay));
    session.reset();
    EXPECT_EQ(outcome.get().error->kind(), ErrorKind::kCancelled);
  }
}

TEST(Session, MemoryStaysBoundedAndIsGivenBack) {
  const Session session(decoder_model(), {});
  const auto use_after = [&](int64_t past) {
    run(session, {random_rows(1), Tensor(random_rows(past))});
    return session.memory_use().working;
  };
  const size_t for_largest = use_after(1000);
  session.trim();
  EXPECT_EQ(session.memory_use().working, 0);
  for (int64_t past = 0; past < 1000; past += 3) EXPECT_LE(use_after(past), 10 * for_largest);
}

// ThreadSanitizer cannot start threads in the child of a process that has several.
#ifndef __SANITIZE_THREAD__
TEST(Session, WorksInAChildForkedWhileAnotherThreadRuns) {
  const Session session(branches_model(16, 3), {});
  const std::vector<Value> inputs{random_rows(64)};
  const std::vector<double> expected = run(session, inputs);
  const std::jthread busy([&](const std::stop_token& stop) {
    std::vector<Value> outputs(1);
    while (!stop.stop_requested()) session.run(inputs, outputs);
  });
  for (int repeat = 0; repeat < 20; ++repeat) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(120);
      expect_close(run(session, inputs), expected);
      // This ends only if the pool has threads again.
      expect_close(start(session, inputs).get().outputs.at(0).as_tensor().to_doubles(), expected);
      session.trim();
      _exit(HasFailure() ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}
#endif

}  // namespace
}  // namespace oarlock::testing
