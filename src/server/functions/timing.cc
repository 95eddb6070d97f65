// TVM's time evaluator: a function is timed on the server, so that the network is left out.
#include <algorithm>
#include <chrono>
#include <thread>

#include "base/math.h"
#include "core/module.h"
#include "server/functions/functions.h"

namespace oarlock::server {
namespace {

constexpr int64_t kMostCalls = int64_t{1} << 31;
constexpr int64_t kMostRepeats = int64_t{1} << 20;

struct Evaluator {
  PackedFunction function;
  int64_t number = 1;  // Calls in a batch, at least.
  int64_t repeat = 1;  // Batches.
  int64_t least_batch_ms = 0;
  int64_t cooldown_ms = 0;
  int64_t repeats_to_cooldown = 1;
  Ref<Buffer> cache_flusher;
  PackedFunction before_batch;

  // The arguments are the callee's to consume.
  static void call(const PackedFunction& callee, Arguments arguments, Value::List& copies) {
    copies.assign(arguments.begin(), arguments.end());
    callee(copies);
  }

  // In seconds for one call. It raises `calls` until a batch is long enough.
  double time_batch(Arguments arguments, int64_t& calls, Value::List& copies) const {
    const double least = static_cast<double>(least_batch_ms) / 1000;
    while (true) {
      std::memset(cache_flusher->host(), static_cast<int>(calls), cache_flusher->size());
      const rpc::Clock::time_point start = rpc::Clock::now();
      for (int64_t i = 0; i < calls; ++i) call(function, arguments, copies);
      const double seconds = std::chrono::duration<double>(rpc::Clock::now() - start).count();
      if (seconds >= least || calls >= kMostCalls) return seconds / static_cast<double>(calls);
      const double growth = std::clamp(1.1 * least / seconds, 1.5, 1000.0);
      calls = std::min(kMostCalls, static_cast<int64_t>(static_cast<double>(calls) * growth) + 1);
    }
  }

  Value operator()(Arguments arguments) const {
    Value::List copies;
    call(function, arguments, copies);
    const Tensor means = Tensor::allocate(DType::kFloat64, {repeat});
    int64_t calls = number;
    for (int64_t i = 0; i < repeat; ++i) {
      if (before_batch) call(before_batch, arguments, copies);
      means.data<double>()[i] = time_batch(arguments, calls, copies);
      if (cooldown_ms > 0 && (i + 1) % repeats_to_cooldown == 0)
        std::this_thread::sleep_for(std::chrono::milliseconds(cooldown_ms));
    }
    return rpc::Bytes::wrap({means.data(), means.layout.bytes()}, means.buffer);
  }
};

// Of a module, or a registered one if that is None.
PackedFunction function_named(const Context& context, const Value& module,
                              const std::string& name) {
  const PackedFunction* function = module.is_none()
                                       ? find_function(context, name)
                                       : expect_object<Module>(module, "a module").find(name);
  if (!function) fail(ErrorKind::kInput, "there is no function '{}' to time", name);
  return *function;
}

}  // namespace

// The device's type and index are not needed, since a call has ended when it returns; nor is the
// limit on batches that take no time, since none does by this clock.
void add_timing_functions(Context& context) {
  context.functions.add("runtime.RPCTimeEvaluator", 12, [&context](Arguments arguments) {
    const std::string& before_batch = arguments[11].as_string();
    return Closure::wrap(Evaluator{
        function_named(context, arguments[0], arguments[1].as_string()),
        int_between(arguments[4], 1, kMostCalls, "number"),
        int_between(arguments[5], 1, kMostRepeats, "repeat"),
        int_between(arguments[6], 0, kMostCalls, "min_repeat_ms"),
        int_between(arguments[8], 0, kMostCalls, "cooldown_interval_ms"),
        int_between(arguments[9], 1, kMostCalls, "repeats_to_cooldown"),
        context.allocate(int_between(arguments[10], 0, kInt64Max, "cache_flush_bytes")),
        before_batch.empty() ? PackedFunction() : function_named(context, {}, before_batch)});
  });
}

}  // namespace oarlock::server
