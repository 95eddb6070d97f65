// A program, ready to run on its devices. Any number of threads may use one session at once.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "api/any_session.h"
#include "api/compile.h"
#include "core/value.h"
#include "runtime/sched/run_options.h"
#include "runtime/sched/thread_pool.h"
#include "runtime/vm/profile.h"

namespace oarlock {

struct OpenDevice;
class BoundWeights;
class WeightCache;

struct SessionOptions {
  // Stands in for the program's default device, and must be of its kind; "cpu" leaves that as it
  // is. For tests, "cpu/avx2" and the like force an instruction set.
  std::string device = "cpu";
  int threads = 0;                   // At most this many work on a run. 0: as many as the pool has.
  std::shared_ptr<ThreadPool> pool;  // Null: the process's default one.
  // Used for the devices of these names, instead of opening them.
  std::vector<std::shared_ptr<const OpenDevice>> open_devices;
  // In place of the program's own, by name; later changes to the cache do not reach the session.
  // Null: those that were saved apart from the program, if any were.
  std::shared_ptr<const WeightCache> weights;
  bool weights_are_partial = false;  // The program keeps its own for the names that they lack.
  bool verify = true;                // The checksums of weights that the session itself opens.
};

class Session final : public AnySession {
 public:
  // Prepares the weights.
  Session(std::shared_ptr<const Program> program, const SessionOptions& options);
  // Cancels the asynchronous runs that are under way, without waiting for them: each keeps what it
  // needs, and still calls its completion.
  ~Session() override;

  const std::shared_ptr<const Program>& program() const;
  const Signature& signature() const override;
  int threads() const override;
  // The program's, and that of the deferred functions that have been compiled so far.
  PlacementReport placement() const override;
  // Once, if a deferred function has been the first to fall back to the CPU: fallback_warning().
  std::optional<std::string> take_warning() const override;

  // Inputs go by position in the signature, and optional ones at the end may be left off or None.
  // They are checked against it, may have any strides and be on any device, and are only read, and
  // only during the call. `outputs` has a place for each output. Unless it is resident, what is put
  // there is dense, on the host, and shares memory with nothing. After an error the session is as
  // usable as before.
  void run(std::span<const Value> inputs, std::span<Value> outputs,
           const RunOptions& options = {}) const override;

  // Throws at once if the inputs do not fit. Otherwise `done` is called exactly once, on a thread
  // of the pool or on this one, after the inputs have been let go. It must not throw.
  void run_async(std::vector<Value> inputs, const RunOptions& options,
                 Completion done) const override;

  // Runs once to warm up, then `runs` times with every kernel timed.
  Profile profile(std::span<const Value> inputs, int runs,
                  const RunOptions& options = {}) const override;

  // For a session with weights from a cache. A run sees all of the old or all of the new, and after
  // an error nothing has changed. Gives the number of tensors that had to be prepared again.
  size_t update_weights(const WeightCache& changes) const override;
  // Those from caches, as they are now. Null if the program runs with its own.
  std::shared_ptr<const BoundWeights> weights() const;

  // Gives back the working memory that no run is using.
  void trim() const override;
  MemoryUse memory_use() const override;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace oarlock
