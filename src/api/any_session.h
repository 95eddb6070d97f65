// What a session does wherever it is: in this process (Session) or on a server (RemoteSession).
// Any number of threads may use one at once. api/session.h has the contracts.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "api/compile.h"
#include "core/value.h"
#include "runtime/sched/run_options.h"
#include "runtime/vm/profile.h"

namespace oarlock {

class WeightCache;

struct MemoryUse {
  size_t weights = 0;  // Prepared for the kernels.
  size_t working = 0;  // Arenas, results that are still held, and pooled blocks.
};

class AnySession {
 public:
  using Completion = std::function<void(std::vector<Value> outputs, std::optional<Error> error)>;

  AnySession() = default;
  virtual ~AnySession() = default;
  AnySession(const AnySession&) = delete;
  AnySession& operator=(const AnySession&) = delete;

  virtual const Signature& signature() const = 0;
  virtual int threads() const = 0;
  virtual PlacementReport placement() const = 0;
  virtual std::optional<std::string> take_warning() const = 0;

  virtual void run(std::span<const Value> inputs, std::span<Value> outputs,
                   const RunOptions& options = {}) const = 0;
  virtual void run_async(std::vector<Value> inputs, const RunOptions& options,
                         Completion done) const = 0;
  virtual Profile profile(std::span<const Value> inputs, int runs,
                          const RunOptions& options = {}) const = 0;
  virtual size_t update_weights(const WeightCache& changes) const = 0;

  virtual void trim() const = 0;
  virtual MemoryUse memory_use() const = 0;
};

}  // namespace oarlock
