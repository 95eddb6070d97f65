#include "runtime/vm/transfers.h"

#include <algorithm>

#include "core/growth.h"
#include "program/placement.h"
#include "runtime/sched/clock.h"

namespace oarlock {

bool lies_outside(const Value& value, const MemorySpace* space) {
  if (value.is_tensor()) return value.as_tensor().buffer->space() != space;
  return value.is_list() && std::ranges::any_of(value.as_list(), [&](const Value& item) {
           return lies_outside(item, space);
         });
}

Transfers::Transfers(Workspace& workspace) : workspace_(workspace) {
  if (!workspace.has_spaces) return;
  for (const bool is_upload : {false, true}) {
    for (int32_t device = 0; device < std::ssize(workspace.spaces); ++device)
      batches_.push_back({device, is_upload, {}});
  }
}

void Transfers::move(Value& value, int32_t device) {
  if (!lies_outside(value, workspace_.spaces[device])) return;
  if (value.is_tensor()) return move(value.mutable_tensor(), device);
  for (Value& item : value.mutable_list()) move(item, device);
}

void Transfers::move(Tensor& tensor, int32_t device) {
  const std::vector<MemorySpace*>& spaces = workspace_.spaces;
  if (tensor.dtype() == DType::kString)
    fail(ErrorKind::kInput, "strings stay on the host, and cannot be put on another device");
  copies_.sweep();
  if (const MemorySpace* source = tensor.buffer->space()) {
    const auto found = std::ranges::find(spaces, source);
    OARLOCK_ASSERT(found != spaces.end());
    add(batches_[found - spaces.begin()], tensor);
  }
  if (spaces[device]) add(batches_[spaces.size() + device], tensor);
}

void Transfers::add(Batch& batch, Tensor& tensor) {
  const size_t bytes = span_bytes(tensor.layout);  // A cache goes with its gaps.
  Device& target = *workspace_.environment.devices[batch.is_upload ? batch.device : kHost];
  Ref<Buffer> buffer = copies_.find(tensor, bytes, target.space());
  const bool is_new = !buffer;
  if (is_new) buffer = target.allocator().allocate(bytes);
  if (is_new && bytes > 0) {
    copies_.add(tensor, bytes, buffer);
    is_pending_ = true;
    held_.push_back(tensor.buffer);
    held_.push_back(buffer);
    batch.transfers.push_back({{tensor.buffer.get(), tensor.offset}, {buffer.get(), 0}, bytes});
  }
  tensor.buffer = std::move(buffer);
  tensor.offset = 0;
}

void Transfers::drain() {
  is_pending_ |= std::ranges::count(workspace_.is_busy, 1) > 0;
  is_draining_ = is_pending_;
}

void Transfers::end_batch(Tracer* tracer) {
  Batch& batch = batches_[next_ - 1];
  for (size_t i = 0; tracer && i < batch.transfers.size(); ++i) {
    tracer->record_transfer(batch.device, batch.is_upload, batch.transfers[i].bytes,
                            i == 0 ? start_ns_ : now_ns());
  }
  batch.transfers.clear();
}

bool Transfers::flush(Worker& worker, Work& continuation) {
  Team& team = worker.team();
  if (next_ > 0) end_batch(team.tracer);
  while (next_ < batches_.size()) {
    Batch& batch = batches_[next_++];
    if (team.control().is_stopped()) batch.transfers.clear();
    uint8_t& is_busy = workspace_.is_busy[batch.device];
    const bool drains = is_draining_ && !batch.is_upload;
    if (batch.transfers.empty() && !(drains && is_busy)) continue;
    is_busy = drains ? 0 : 1;
    if (team.tracer) start_ns_ = now_ns();
    done_.arm(team, continuation);
    Queue& queue = *workspace_.queues[batch.device];
    if (drains) {
      queue.drain(batch.transfers, done_);
    } else {
      queue.transfer(batch.transfers, done_);
    }
    if (done_.suspend()) return true;
    end_batch(team.tracer);
  }
  held_.clear();
  next_ = 0;
  is_pending_ = is_draining_ = false;
  return false;
}

}  // namespace oarlock
