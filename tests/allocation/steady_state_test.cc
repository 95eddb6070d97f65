// A program of its own, because it replaces `new`.
#include <gtest/gtest.h>

#include "bench/allocation_counter.h"
#include "tests/api/test_models.h"

namespace oarlock::testing {
namespace {

// Goes through the feeds once to warm up, and counts the allocations of doing so again. The results
// here are too large to be copied out of a recycled buffer, so they come from the pool too.
int64_t allocations(const std::shared_ptr<const Program>& program,
                    const std::vector<std::vector<Value>>& feeds) {
  const Session session(program, {"cpu", 1, nullptr});
  std::vector<Value> outputs(session.signature().outputs.size());
  const auto run_all = [&] {
    const int64_t before = bench::allocation_count();
    for (const std::vector<Value>& inputs : feeds) session.run(inputs, outputs);
    return bench::allocation_count() - before;
  };
  EXPECT_GT(run_all(), 0);
  run_all();
  return run_all();
}

TEST(SteadyState, Branches) {
  EXPECT_EQ(allocations(branches_model(16, 3), {{random_rows(32)}}), 0);
}

TEST(SteadyState, Loop) {
  EXPECT_EQ(allocations(loop_model(), {{random_rows(32), integers({}, 100)}}), 0);
}

TEST(SteadyState, DeferredFunction) {
  EXPECT_EQ(allocations(deferred_model(), {{random_rows(2000), integers({1}, 1)}}), 0);
}

TEST(SteadyState, ShapesThatChangeAtEveryRun) {
  std::vector<std::vector<Value>> steps;
  for (int64_t past = 0; past < 40; ++past) steps.push_back({random_rows(32), random_rows(past)});
  EXPECT_EQ(allocations(decoder_model(), steps), 0);
}

TEST(SteadyState, ACacheThatGrowsInPlace) {
  const Session session(decoder_model(), {"cpu", 1, nullptr});
  const RunOptions options{.resident = {false, true}};
  std::vector<Value> outputs(2);
  const auto decode = [&] {
    std::vector<Value> inputs{random_rows(32), random_rows(2048)};
    session.run(inputs, outputs, options);
    const Buffer* first = outputs[1].as_tensor().buffer.get();
    const int64_t before = bench::allocation_count();
    for (int step = 0; step < 60; ++step) {
      inputs[1] = outputs[1];
      session.run(inputs, outputs, options);
    }
    EXPECT_EQ(outputs[1].as_tensor().buffer.get(), first);
    return bench::allocation_count() - before;
  };
  decode();
  EXPECT_EQ(decode(), 0);
}

}  // namespace
}  // namespace oarlock::testing
