// A program, ready to run on a device. Any number of threads may use one session at once.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "api/compile.h"
#include "core/value.h"
#include "runtime/sched/run_options.h"
#include "runtime/sched/thread_pool.h"
#include "runtime/vm/profile.h"

namespace oarlock {

struct SessionOptions {
  // As in CompileOptions. For tests, "cpu/avx2" and the like force an instruction set.
  std::string device = "cpu";
  int threads = 0;                   // At most this many work on a run. 0: as many as the pool has.
  std::shared_ptr<ThreadPool> pool;  // Null: the process's default one.
};

struct MemoryUse {
  size_t weights = 0;  // Prepared for the kernels.
  size_t working = 0;  // Arenas, results that are still held, and pooled blocks.
};

class Session {
 public:
  using Completion = std::function<void(std::vector<Value> outputs, std::optional<Error> error)>;

  // Prepares the weights.
  Session(std::shared_ptr<const Program> program, SessionOptions options);
  // Cancels the asynchronous runs that are under way, without waiting for them: each keeps what it
  // needs, and still calls its completion.
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  const std::shared_ptr<const Program>& program() const;
  const Signature& signature() const;
  int threads() const;

  // Inputs go by position in the signature, and optional ones at the end may be left off or None.
  // They are checked against it, may have any strides, and are only read, and only during the call.
  // `outputs` has a place for each output. What is put there is dense and shares memory with
  // nothing. After an error the session is as usable as before.
  void run(std::span<const Value> inputs, std::span<Value> outputs,
           const RunOptions& options = {}) const;

  // Throws at once if the inputs do not fit. Otherwise `done` is called exactly once, on a thread
  // of the pool or on this one, after the inputs have been let go. It must not throw.
  void run_async(std::vector<Value> inputs, const RunOptions& options, Completion done) const;

  // Runs once to warm up, then `runs` times with every kernel timed.
  Profile profile(std::span<const Value> inputs, int runs, const RunOptions& options = {}) const;

  // Gives back the working memory that no run is using.
  void trim() const;
  MemoryUse memory_use() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace oarlock
