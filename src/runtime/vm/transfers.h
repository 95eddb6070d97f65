// The copies that the VM itself makes between devices: of inputs, results, and whatever else may be
// anywhere. They are gathered, and then handed to each queue at once. Used by one thread at a time.
#pragma once

#include "core/value.h"
#include "runtime/vm/copy_table.h"
#include "runtime/vm/workspace.h"

namespace oarlock {

class Transfers {
 public:
  explicit Transfers(Workspace& workspace);

  // Gives each tensor of the value that is elsewhere a buffer on `device`, which flush() fills.
  // What has gone there before in this run is not copied again.
  void move(Value& value, int32_t device);
  // At the end of a run.
  void forget_copies() { copies_.clear(); }
  // Has flush() wait until every device has finished its work, too. There must be no uploads.
  void drain();

  bool is_pending() const { return is_pending_; }
  // True if it is still under way: `continuation` is then posted, to call this again, and the
  // caller must return without touching anything. Once the run has stopped, it only drains.
  bool flush(Worker& worker, Work& continuation);

 private:
  struct Batch {
    int32_t device;
    bool is_upload;
    std::vector<Transfer> transfers;
  };

  void move(Tensor& tensor, int32_t device);
  void add(Batch& batch, Tensor& tensor);
  void end_batch(Tracer* tracer);

  Workspace& workspace_;
  // Each device's downloads, then each one's uploads: so a copy between two goes through the host.
  std::vector<Batch> batches_;
  std::vector<Ref<Buffer>> held_;
  CopyTable copies_;
  size_t next_ = 0;
  bool is_pending_ = false;
  bool is_draining_ = false;
  int64_t start_ns_ = 0;
  Event done_;
};

// Whether any tensor of the value lies outside `space`, which is null for the host.
bool lies_outside(const Value& value, const MemorySpace* space);

}  // namespace oarlock
