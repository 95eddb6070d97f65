// The VM: all the state of one run at a time, kept for the next so that that allocates nothing.
//
// Frames live on the heap. When a region is still under way the VM returns to whatever called it,
// and goes on from the same place, on any thread of the team, once the region has ended.
#pragma once

#include <functional>

#include "runtime/vm/executable.h"
#include "runtime/vm/region_state.h"
#include "runtime/vm/transfers.h"

namespace oarlock {

class Execution final : private Work {
 public:
  using Completion = std::function<void(std::vector<Value> results, std::optional<Error> error)>;

  // The environment must outlive it.
  explicit Execution(const Environment& environment);
  ~Execution() override;

  // Tensors among the arguments are aligned, dense unless the growth plan says otherwise, and on
  // any of the environment's devices. A parameter beyond them is None. Results that are not
  // resident are on the host, and share memory with nothing. Throws the run's first error. Either
  // way, no device is still working on it.
  void run(const std::shared_ptr<Executable>& executable, const Function& function,
           std::span<const Value> arguments, std::span<Value> results, const RunOptions& options,
           Tracer* tracer = nullptr);

  // The same on the pool's threads. `closing` cancels it too. `done` may destroy this object.
  void start(const std::shared_ptr<Executable>& executable, const Function& function,
             std::vector<Value> arguments, const RunOptions& options, const Cancellation& closing,
             Completion done);

 private:
  struct Frame;
  using Frames = std::vector<std::unique_ptr<Frame>>;

  static Frame& frame_for(Frames& frames, const std::shared_ptr<Executable>& executable,
                          const Function& function);
  void enter(const std::shared_ptr<Executable>& executable, const Function& function,
             std::span<const Value> arguments, const RunOptions& options);
  void run(Worker& worker) noexcept override;
  bool interpret(Worker& worker);
  bool launch(int32_t region, Worker& worker);
  void execute_rare(const Instruction& instruction, Worker& worker);
  void invoke(const Instruction& instruction);
  std::shared_ptr<Executable> resolve_on_devices(DeferredFunction& function);
  bool is_resident(size_t result) const;
  void detach_results(Team& team) noexcept;
  void return_from(const Indices& results);
  void unwind();

  Workspace workspace_;
  Transfers transfers_{workspace_};
  Frames entry_frames_;
  Frame* frame_ = nullptr;
  RegionState* launched_ = nullptr;
  std::vector<Value> arguments_;  // Of the call being made.
  bool is_call_waiting_ = false;  // For a device, and then to be made again.
  std::vector<Value> results_;
  const RunOptions* options_ = nullptr;
  std::vector<const Buffer*> input_buffers_;  // Only if some results are resident.

  Ref<Team> team_;  // For runs with a caller.
  uint32_t team_generation_ = 0;
  // Of a run without a caller. While the run waits for a device, nothing else holds the team.
  Ref<Team> async_team_;
  RunOptions async_options_;
  std::vector<Value> string_inputs_;  // Any tensor of the run may point to their text.
  Completion done_;
};

}  // namespace oarlock
