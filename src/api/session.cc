#include "api/session.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "api/arguments.h"
#include "api/custom_operators.h"
#include "api/session_devices.h"
#include "api/weights.h"
#include "base/progress.h"
#include "compiler/compiler.h"
#include "program/lazy_buffer.h"
#include "runtime/vm/execution.h"
#include "runtime/vm/profiler.h"

namespace oarlock {
namespace {

Environment make_environment(const Program& program, SessionDevices& devices,
                             SessionOptions options) {
  if (options.threads < 0)
    fail(ErrorKind::kInput, "the number of threads must be positive, not {}", options.threads);
  Environment environment;
  environment.devices = devices.devices();
  environment.pool =
      options.pool ? std::move(options.pool) : create_pool("default", "cpu", options.threads);
  const int available = std::max(environment.pool->concurrency(), 1);
  environment.threads = options.threads == 0 ? available : std::min(options.threads, available);
  environment.files = program.files;
  add_builtins(environment.functions);
  CompilerOptions compiler = options_of(program, devices.targets());
  compiler.custom = bind_custom_operators(program, environment.functions);
  environment.functions.add(std::string(kSpecializeFunction), FunctionRegistry::kVariadic,
                            [compiler, &devices](std::span<Value> arguments) {
                              OARLOCK_ASSERT(!arguments.empty());
                              const auto& deferred =
                                  dynamic_cast<const DeferredGraph&>(*arguments[0].as_object());
                              const auto result = specialize(*fetch_weights(deferred.graph),
                                                             arguments.subspan(1), compiler);
                              devices.learn(result->program->placement);
                              return Value(result);
                            });
  return environment;
}

}  // namespace

// Shared with the asynchronous runs, which may outlast the session.
struct Session::State {
  State(std::shared_ptr<const Program> compiled, const SessionOptions& options)
      : program(std::move(compiled)),
        devices(*program, options),
        environment(make_environment(*program, devices, options)),
        executable(Executable::load(program, environment, bind_weights(*program, options))) {}

  // An execution keeps the addresses of weights, so it serves one executable all its life.
  struct Runner {
    Runner(std::shared_ptr<Executable> executable, const Environment& environment)
        : executable(std::move(executable)), execution(environment) {}
    const std::shared_ptr<Executable> executable;
    Execution execution;
  };

  // A runner for one run, which goes back to the idle ones unless the weights have changed.
  class Lease {
   public:
    explicit Lease(State& state) : state_(state) {
      std::unique_lock lock(state.mutex);
      if (state.idle.empty()) {
        std::shared_ptr<Executable> current = state.executable;
        lock.unlock();
        runner_ = std::make_unique<Runner>(std::move(current), state.environment);
      } else {
        runner_ = std::move(state.idle.back());
        state.idle.pop_back();
        lock.unlock();
      }
      runner_->executable->check_files();
    }
    ~Lease() {
      const std::lock_guard lock(state_.mutex);
      if (runner_->executable == state_.executable && state_.idle.size() < state_.idle.capacity())
        state_.idle.push_back(std::move(runner_));
    }

    Runner* operator->() const { return runner_.get(); }

   private:
    State& state_;
    std::unique_ptr<Runner> runner_;
  };

  std::shared_ptr<Executable> current() {
    const std::lock_guard lock(mutex);
    return executable;
  }

  // False if another update has come between.
  bool replace(const std::shared_ptr<Executable>& old, std::shared_ptr<Executable> updated) {
    std::vector<std::unique_ptr<Runner>> retired;
    const std::lock_guard lock(mutex);
    if (executable != old) return false;
    retired.reserve(idle.capacity());
    retired.swap(idle);
    executable = std::move(updated);
    return true;
  }

  std::span<const Value> normalize(std::span<const Value> inputs, const Executable& loaded,
                                   const Function& function, std::vector<Value>& copies) const {
    if (&function != &program->main) return normalize_inputs(inputs, devices.spaces(), {}, copies);
    return normalize_inputs(inputs, devices.spaces(), loaded.growth().parameter_takes_gaps, copies);
  }

  void run(std::span<const Value> inputs, std::span<Value> outputs, const RunOptions& options,
           Tracer* tracer) {
    const Function& function = check_inputs(*program, inputs);
    std::vector<Value> copies;
    const Lease runner(*this);
    runner->execution.run(runner->executable, function,
                          normalize(inputs, *runner->executable, function, copies), outputs,
                          options, tracer);
  }

  const std::shared_ptr<const Program> program;
  SessionDevices devices;
  const Environment environment;
  Cancellation closing;
  ForkSafeMutex mutex;  // For what follows.
  std::shared_ptr<Executable> executable;
  // The most recently used last. A burst of runs leaves no more behind than the reserved capacity.
  std::vector<std::unique_ptr<Runner>> idle;
};

Session::Session(std::shared_ptr<const Program> program, const SessionOptions& options) {
  const Progress progress("preparing weights");
  state_ = std::make_shared<State>(std::move(program), options);
  state_->idle.reserve(std::max(16, 2 * state_->environment.pool->concurrency()));
  state_->environment.devices[0]->allocator().trim();
}

Session::~Session() { state_->closing.request(); }

const std::shared_ptr<const Program>& Session::program() const { return state_->program; }
const Signature& Session::signature() const { return state_->program->signature; }
int Session::threads() const { return state_->environment.threads; }
PlacementReport Session::placement() const { return state_->devices.report(); }
std::optional<std::string> Session::take_warning() const { return state_->devices.take_warning(); }

void Session::run(std::span<const Value> inputs, std::span<Value> outputs,
                  const RunOptions& options) const {
  state_->run(inputs, outputs, options, nullptr);
}

void Session::run_async(std::vector<Value> inputs, const RunOptions& options,
                        Completion done) const {
  const Function& function = check_inputs(*state_->program, inputs);
  std::vector<Value> copies;
  state_->normalize(inputs, *state_->current(), function, copies);
  if (!copies.empty()) inputs = std::move(copies);

  // The lease is declared last, so it ends first.
  struct Run {
    explicit Run(const std::shared_ptr<State>& state) : state(state), lease(*state) {}
    std::shared_ptr<State> state;
    State::Lease lease;
  };
  auto run = std::make_shared<Run>(state_);
  Execution& execution = run->lease->execution;
  const std::shared_ptr<Executable> executable = run->lease->executable;
  execution.start(executable, function, std::move(inputs), options, state_->closing,
                  [run = std::move(run), done = std::move(done)](
                      std::vector<Value> outputs, std::optional<Error> error) mutable {
                    run.reset();
                    done(std::move(outputs), std::move(error));
                  });
}

Profile Session::profile(std::span<const Value> inputs, int runs, const RunOptions& options) const {
  if (runs < 1) fail(ErrorKind::kInput, "a profile needs at least one run, not {}", runs);
  std::vector<Value> outputs(signature().outputs.size());
  run(inputs, outputs, options);
  Profiler profiler(state_->environment);
  for (int i = 0; i < runs; ++i) {
    for (Value& output : outputs) output.reset();
    state_->run(inputs, outputs, options, &profiler);
  }
  return profiler.finish(runs);
}

size_t Session::update_weights(const WeightCache& changes) const {
  while (true) {
    const std::shared_ptr<Executable> old = state_->current();
    WeightChange change = plan_change(old->weights().get(), changes);
    std::shared_ptr<Executable> updated = old->updated(change);
    OARLOCK_ASSERT(updated);
    if (!state_->replace(old, std::move(updated))) continue;
    state_->environment.devices[0]->allocator().trim();
    return change.globals_prepared;
  }
}

std::shared_ptr<const BoundWeights> Session::weights() const {
  return state_->current()->weights();
}

void Session::trim() const {
  while (true) {
    std::unique_ptr<State::Runner> runner;
    const std::lock_guard lock(state_->mutex);
    if (state_->idle.empty()) break;
    runner = std::move(state_->idle.back());
    state_->idle.pop_back();
  }
  for (const auto& device : state_->environment.devices) device->allocator().trim();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

MemoryUse Session::memory_use() const {
  MemoryUse use{state_->current()->globals().bytes(), 0};
  for (const auto& device : state_->environment.devices)
    use.working += device->allocator().bytes_held();
  return use;
}

}  // namespace oarlock
