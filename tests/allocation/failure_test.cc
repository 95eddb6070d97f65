// Whichever allocation fails, the caller gets an error, and what was there before still works.
#include <gtest/gtest.h>

#include <atomic>
#include <filesystem>
#include <future>

#include "api/saved_program.h"
#include "base/function_ref.h"
#include "runtime/weights/cache_writer.h"
#include "runtime/weights/weight_cache.h"
#include "tests/api/test_models.h"
#include "tests/refusals.h"

namespace oarlock::testing {
namespace {

namespace fs = std::filesystem;

std::atomic<int64_t> allocations_left{0};
std::atomic<size_t> smallest_refused{0};

// Refuses the first allocation of `action`, then the second, and so on until it needs fewer.
// `check` follows each attempt, and is told whether that succeeded. Past a few hundred, the steps
// grow.
void fail_each_allocation(FunctionRef<void()> prepare, FunctionRef<void()> action,
                          FunctionRef<void(bool)> check, size_t least_bytes = 0) {
  smallest_refused = least_bytes;
  int failures = 0;
  for (int64_t granted = 0; !::testing::Test::HasFailure(); granted += 1 + granted / 200) {
    SCOPED_TRACE(granted);
    prepare();
    allocations_left = granted;
    bool has_succeeded = false;
    try {
      const Refusals refusals(
          [](size_t bytes) { return bytes >= smallest_refused && allocations_left-- == 0; });
      action();
      has_succeeded = true;
    } catch (...) {
      const Error error = current_error();
      EXPECT_EQ(error.kind(), ErrorKind::kDevice) << error.what();
      ++failures;
    }
    check(has_succeeded);
    if (allocations_left >= 0) break;
  }
  EXPECT_GT(failures, 0);
}

struct Workload {
  std::shared_ptr<const Program> program;
  std::vector<Value> inputs;
};

std::vector<Workload> workloads() {
  return {{branches_model(3, 2), {random_rows(300)}},
          {loop_model(), {random_rows(3), integers({}, 4)}},
          {deferred_model(), {random_rows(5), integers({1}, 1)}},
          {decoder_model(), {random_rows(2), random_rows(7)}}};
}

void run_and_wait(const Session& session, const std::vector<Value>& inputs,
                  std::vector<Value>& outputs) {
  std::promise<void> promise;
  std::optional<Error> failure;
  session.run_async(inputs, {}, [&](std::vector<Value> results, std::optional<Error> error) {
    outputs = std::move(results);
    failure = std::move(error);
    promise.set_value();
  });
  promise.get_future().wait();
  if (failure) throw Error(*failure);
}

TEST(AllocationFailure, LeavesASessionUsable) {
  for (const Workload& workload : workloads()) {
    const std::vector<double> expected = run(Session(workload.program, {}), workload.inputs);
    for (const int threads : {1, 2}) {
      for (const bool is_asynchronous : {false, true}) {
        std::optional<Session> session;
        std::vector<Value> outputs;
        fail_each_allocation(
            [&] {
              session.emplace(workload.program, SessionOptions{.threads = threads});
              outputs.assign(session->signature().outputs.size(), {});
            },
            [&] {
              is_asynchronous ? run_and_wait(*session, workload.inputs, outputs)
                              : session->run(workload.inputs, outputs);
            },
            [&](bool has_succeeded) {
              if (has_succeeded) {
                EXPECT_EQ(outputs[0].as_tensor().to_doubles(), expected);
              }
              EXPECT_EQ(run(*session, workload.inputs), expected);
            });
      }
    }
  }
}

TEST(AllocationFailure, LeavesAProgramFitToOpen) {
  const Workload workload = workloads()[0];
  const std::vector<double> expected = run(Session(workload.program, {}), workload.inputs);
  fail_each_allocation(
      [] {}, [&] { const Session session(workload.program, {}); },
      [&](bool) { EXPECT_EQ(run(Session(workload.program, {}), workload.inputs), expected); });
}

std::shared_ptr<const Program> scaling_model() {
  const GraphWriter graph = with_rows();
  graph.weight("w", random_rows(kWidth, 1));
  graph.node("y", "MatMul", {"x", "w"});
  return graph.finish({"y"});
}

std::shared_ptr<WeightCache> cache_of(unsigned seed) {
  auto cache = std::make_shared<WeightCache>();
  cache->update("w", random_rows(kWidth, seed), false);
  return cache;
}

TEST(AllocationFailure, LeavesTheOldWeights) {
  const std::shared_ptr<const Program> program = scaling_model();
  const std::vector<Value> inputs{random_rows(3)};
  const std::shared_ptr<WeightCache> caches[] = {cache_of(2), cache_of(3)};
  std::optional<Session> session;
  fail_each_allocation([&] { session.emplace(program, SessionOptions{.weights = caches[0]}); },
                       [&] { session->update_weights(*caches[1]); },
                       [&](bool has_succeeded) {
                         const Session expected(program, {.weights = caches[has_succeeded]});
                         EXPECT_EQ(run(*session, inputs), run(expected, inputs));
                       });
}

class AllocationFailureInFiles : public ::testing::Test {
 protected:
  AllocationFailureInFiles() { fs::create_directories(folder_); }
  ~AllocationFailureInFiles() override { fs::remove_all(folder_); }

  const fs::path folder_ =
      fs::temp_directory_path() / fmt::format("oarlock-allocation-{}", getpid());
};

TEST_F(AllocationFailureInFiles, LeavesASavedProgramWhole) {
  const std::string path = folder_ / "model.oar";
  const std::vector<Value> inputs{random_rows(3)};
  const std::shared_ptr<const Program> programs[] = {branches_model(1, 1), scaling_model()};
  save_program(programs[0], path);
  bool is_new = false;
  fail_each_allocation(
      [] {}, [&] { save_program(programs[1], path); },
      [&](bool has_succeeded) {
        const std::vector<double> found = run(Session(load_program(path, {}), {}), inputs);
        is_new = found == run(Session(programs[1], {}), inputs);
        EXPECT_TRUE(is_new || (!has_succeeded && found == run(Session(programs[0], {}), inputs)));
        EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 1);
      });
  EXPECT_TRUE(is_new);
}

TEST_F(AllocationFailureInFiles, LeavesAWeightCacheWhole) {
  // The JSON library makes smaller ones in its destructors, where a failure ends the process.
  constexpr size_t kLeastBytes = 1024;
  const std::string path = folder_;
  const Tensor versions[] = {random_rows(2, 1), random_rows(2, 2)};
  const auto write = [&](const Tensor& tensor) {
    CacheWriter writer(path, {.shard_bytes = 1});
    writer.add("first", tensor);
    writer.add("second", tensor);
    writer.commit();
  };
  fail_each_allocation([&] { write(versions[0]); }, [&] { write(versions[1]); },
                       [&](bool has_succeeded) {
                         WeightCache cache;
                         cache.load(path);
                         const std::vector<double> first = cache.find("first")->get().to_doubles();
                         EXPECT_EQ(cache.find("second")->get().to_doubles(), first);
                         EXPECT_TRUE(first == versions[1].to_doubles() ||
                                     (!has_succeeded && first == versions[0].to_doubles()));
                       },
                       kLeastBytes);
}

}  // namespace
}  // namespace oarlock::testing
