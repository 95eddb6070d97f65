#include "api/session.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "api/arguments.h"
#include "api/devices.h"
#include "compiler/compiler.h"
#include "runtime/vm/execution.h"
#include "runtime/vm/profiler.h"

namespace oarlock {
namespace {

Environment make_environment(const Program& program, SessionOptions options) {
  if (options.threads < 0)
    fail(ErrorKind::kInput, "the number of threads must be positive, not {}", options.threads);
  Environment environment;
  environment.devices = {open_device(options.device)};
  environment.pool =
      options.pool ? std::move(options.pool) : create_pool("default", "cpu", options.threads);
  const int available = std::max(environment.pool->concurrency(), 1);
  environment.threads = options.threads == 0 ? available : std::min(options.threads, available);
  environment.files = program.files;
  add_builtins(environment.functions);
  const CompilerOptions compiler{target_for(options.device), program.optimized};
  environment.functions.add(
      std::string(kSpecializeFunction), FunctionRegistry::kVariadic,
      [compiler](std::span<Value> arguments) {
        OARLOCK_ASSERT(!arguments.empty());
        const auto& deferred = dynamic_cast<const DeferredGraph&>(*arguments[0].as_object());
        return Value(specialize(*deferred.graph, arguments.subspan(1), compiler));
      });
  return environment;
}

}  // namespace

// Shared with the asynchronous runs, which may outlast the session.
struct Session::State {
  State(std::shared_ptr<const Program> compiled, SessionOptions options)
      : program(std::move(compiled)),
        environment(make_environment(*program, std::move(options))),
        executable(Executable::load(program, environment)) {}

  // An execution state for one run, which goes back to the idle ones afterwards.
  class Lease {
   public:
    explicit Lease(State& state) : state_(state) {
      std::unique_lock lock(state.mutex);
      if (state.idle.empty()) {
        lock.unlock();
        execution_ = std::make_unique<Execution>(state.environment);
      } else {
        execution_ = std::move(state.idle.back());
        state.idle.pop_back();
      }
    }
    ~Lease() {
      const std::lock_guard lock(state_.mutex);
      if (state_.idle.size() < state_.idle.capacity()) state_.idle.push_back(std::move(execution_));
    }

    Execution* operator->() const { return execution_.get(); }

   private:
    State& state_;
    std::unique_ptr<Execution> execution_;
  };

  void run(std::span<const Value> inputs, std::span<Value> outputs, const RunOptions& options,
           Tracer* tracer) {
    const Function& function = check_inputs(*program, inputs);
    std::vector<Value> copies;
    Lease(*this)->run(executable, function, normalize_inputs(inputs, copies), outputs, options,
                      tracer);
  }

  const std::shared_ptr<const Program> program;
  const Environment environment;
  const std::shared_ptr<Executable> executable;
  Cancellation closing;
  ForkSafeMutex mutex;
  // The most recently used last. A burst of runs leaves no more behind than the reserved capacity.
  std::vector<std::unique_ptr<Execution>> idle;
};

Session::Session(std::shared_ptr<const Program> program, SessionOptions options)
    : state_(std::make_shared<State>(std::move(program), std::move(options))) {
  state_->idle.reserve(std::max(16, 2 * state_->environment.pool->concurrency()));
  state_->environment.devices[0]->allocator().trim();
}

Session::~Session() { state_->closing.request(); }

const std::shared_ptr<const Program>& Session::program() const { return state_->program; }
const Signature& Session::signature() const { return state_->program->signature; }
int Session::threads() const { return state_->environment.threads; }

void Session::run(std::span<const Value> inputs, std::span<Value> outputs,
                  const RunOptions& options) const {
  state_->run(inputs, outputs, options, nullptr);
}

void Session::run_async(std::vector<Value> inputs, const RunOptions& options,
                        Completion done) const {
  const Function& function = check_inputs(*state_->program, inputs);
  std::vector<Value> copies;
  normalize_inputs(inputs, copies);
  if (!copies.empty()) inputs = std::move(copies);

  // The lease is declared last, so it ends first.
  struct Run {
    explicit Run(const std::shared_ptr<State>& state) : state(state), lease(*state) {}
    std::shared_ptr<State> state;
    State::Lease lease;
  };
  auto run = std::make_shared<Run>(state_);
  Execution& execution = *run->lease.operator->();
  execution.start(state_->executable, function, std::move(inputs), options, state_->closing,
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

void Session::trim() const {
  while (true) {
    std::unique_ptr<Execution> execution;
    const std::lock_guard lock(state_->mutex);
    if (state_->idle.empty()) break;
    execution = std::move(state_->idle.back());
    state_->idle.pop_back();
  }
  for (const auto& device : state_->environment.devices) device->allocator().trim();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

MemoryUse Session::memory_use() const {
  MemoryUse use{state_->executable->globals().bytes(), 0};
  for (const auto& device : state_->environment.devices)
    use.working += device->allocator().bytes_held();
  return use;
}

}  // namespace oarlock
