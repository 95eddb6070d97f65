// Whichever allocation fails, the caller gets an error, and what was there before still works.
#include <gtest/gtest.h>

#include <atomic>
#include <filesystem>
#include <fstream>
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

// Refuses the first allocation of `action`, then the second, and so on until it needs fewer.
// `check` follows each attempt, and is told whether that succeeded. Past a few hundred, the steps
// grow.
void fail_each_allocation(FunctionRef<void()> prepare, FunctionRef<void()> action,
                          FunctionRef<void(bool)> check) {
  int failures = 0;
  for (int64_t granted = 0; !::testing::Test::HasFailure(); granted += 1 + granted / 200) {
    SCOPED_TRACE(granted);
    prepare();
    allocations_left = granted;
    bool has_succeeded = false;
    try {
      const Refusals refusals([](size_t) { return allocations_left-- == 0; });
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
  const std::string path = folder_;
  const Tensor versions[] = {integers({1}, 1), integers({1}, 2)};
  const auto write = [&](const Tensor& tensor) {
    CacheWriter writer(path, {.shard_bytes = 1, .metadata = R"({"steps": [1, {"of": [2]}]})"});
    writer.add("first", tensor);
    writer.add("second", tensor);
    writer.commit();
  };
  const fs::path old_manifest = folder_ / kOldManifestName;
  const auto expect_version = [&](const std::string& manifest, const Tensor& version) {
    WeightCache cache;
    cache.load(manifest);
    for (const char* name : {"first", "second"})
      EXPECT_EQ(cache.find(name)->get().to_ints(), version.to_ints());
  };
  fail_each_allocation(
      [&] {
        std::ofstream(old_manifest) << "{}";
        write(versions[0]);
      },
      [&] { write(versions[1]); },
      [&](bool has_succeeded) {
        expect_version(path, versions[has_succeeded]);
        if (fs::exists(old_manifest)) expect_version(old_manifest, versions[has_succeeded]);
      });
}

// The files at `path` have the int64 weights "first" and "second", which hold 7.
void expect_all_loaded_or_none(const std::string& path) {
  std::optional<WeightCache> cache;
  fail_each_allocation([&] { cache.emplace().update("first", integers({1}, 1), false); },
                       [&] { cache->load(path); },
                       [&](bool has_succeeded) {
                         EXPECT_EQ(cache->size(), has_succeeded ? 2 : 1);
                         EXPECT_EQ(cache->find("first")->get().to_ints()[0], has_succeeded ? 7 : 1);
                       });
}

TEST_F(AllocationFailureInFiles, LoadsAllOfAManifestOrNone) {
  CacheWriter writer(folder_, {.metadata = R"({"steps": [1, {"of": [2]}]})"});
  for (const char* name : {"first", "second"}) writer.add(name, integers({1}, 7));
  writer.commit();
  expect_all_loaded_or_none(folder_);
}

TEST_F(AllocationFailureInFiles, LoadsAllOfSafetensorsOrNone) {
  const std::string header = R"({"first": {"repeated": [1, [2]]},
      "first": {"dtype": "I64", "shape": [1], "data_offsets": [0, 8]},
      "second": {"dtype": "I64", "shape": [1], "data_offsets": [8, 16]}})";
  const auto word = [](uint64_t number) {
    return std::string(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  std::ofstream(folder_ / "w.safetensors") << word(header.size()) << header << word(7) << word(7);
  expect_all_loaded_or_none(folder_);
  std::ofstream(folder_ / "w.safetensors.index.json")
      << R"({"weight_map": {"first": "w.safetensors", "second": "w.safetensors"}})";
  expect_all_loaded_or_none(folder_);
}

}  // namespace
}  // namespace oarlock::testing
