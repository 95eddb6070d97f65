#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>

#include "base/progress.h"
#include "cli/engine.h"
#include "cli/inputs.h"
#include "cli/report.h"

namespace oarlock::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kDefaultMilliseconds = 2000;
constexpr double kFewestRuns = 5;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void warm_up(const AnySession& session, std::span<const Value> inputs, const Options& options) {
  const Progress progress("warming up");
  for (int i = 0; i < options.warmup; ++i) run_once(session, inputs, options);
}

// The milliseconds of each run, sorted.
std::vector<double> time_runs(const AnySession& session, std::span<const Value> inputs,
                              const Options& options) {
  constexpr uint64_t kSteps = 1000;
  Progress progress("timing", kSteps);
  std::vector<double> times;
  const Clock::time_point begin = Clock::now();
  const auto share_done = [&] {
    const auto runs = static_cast<double>(times.size());
    if (options.runs > 0) return runs / options.runs;
    return std::min(runs / kFewestRuns, milliseconds_since(begin) / kDefaultMilliseconds);
  };
  for (uint64_t steps = 0; steps < kSteps;) {
    const Clock::time_point start = Clock::now();
    run_once(session, inputs, options);
    times.push_back(milliseconds_since(start));
    const uint64_t before = std::exchange(steps, static_cast<uint64_t>(share_done() * kSteps));
    progress.advance(steps - before);
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace

ExitStatus bench_command(const Options& options) {
  const Clock::time_point start = Clock::now();
  const OpenModel model = open_model(options);
  const AnySession& session = *model.session;
  const double load = milliseconds_since(start);
  const std::vector<Declaration>& declarations = session.signature().inputs;
  const std::vector<Value> inputs = read_or_generate_inputs(session.signature(), options);

  warm_up(session, inputs, options);
  const std::vector<double> times = time_runs(session, inputs, options);
  const auto percentile = [&](size_t percent) { return times[times.size() * percent / 100]; };
  const double mean =
      std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size());
  const MemoryUse memory = session.memory_use();

  if (options.json) {
    print_json({{"model", options.model},
                {"device", model.device},
                {"threads", session.threads()},
                {"inputs", inputs_json(declarations, inputs)},
                {"load_ms", load},
                {"runs", times.size()},
                {"median_ms", percentile(50)},
                {"mean_ms", mean},
                {"min_ms", times.front()},
                {"p90_ms", percentile(90)},
                {"p99_ms", percentile(99)},
                {"max_ms", times.back()},
                {"memory", {{"prepared_weights", memory.weights}, {"working", memory.working}}}});
    return kDone;
  }
  fmt::print("{} on {} (threads: {})\n", options.model, model.device, session.threads());
  print_rows(
      {{"inputs", inputs_text(declarations, inputs)},
       {"load", fmt::format("{:.1f} ms", load)},
       {"runs", std::to_string(times.size())},
       {"latency", fmt::format("median {:.4g} ms (min {:.4g}, p90 {:.4g}, p99 {:.4g})",
                               percentile(50), times.front(), percentile(90), percentile(99))},
       {"memory", fmt::format("{} of weights, {} working", size_text(memory.weights),
                              size_text(memory.working))}});
  return kDone;
}

}  // namespace oarlock::cli
