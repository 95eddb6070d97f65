#include "backends/remote/remote_queue.h"

#include <chrono>
#include <deque>
#include <mutex>
#include <thread>

#include "program/primitives/placement.h"
#include "runtime/sched/clock.h"

namespace oarlock::remote {
namespace {

// How far the host may run ahead of the server.
constexpr size_t kMostBatchesUnanswered = 32;
constexpr size_t kMostBytesUnanswered = 2 * kBytesPerBatch;

constexpr std::chrono::milliseconds kWatchInterval(50);
constexpr int kIdleWatches = 20;

// One call of submit(), transfer() or drain(), and how far it has got.
struct Job {
  Event* done = nullptr;
  std::span<const Transfer> transfers;
  std::span<const Dispatch> dispatches;
  std::span<const int32_t> order;
  Tracer* tracer = nullptr;
  bool drains = false;

  size_t next = 0;    // In `order` or `transfers`.
  size_t copied = 0;  // Of that one's bytes.

  bool is_sent() const { return next == order.size() + transfers.size(); }
  const Dispatch* dispatch() const { return order.empty() ? nullptr : &dispatches[order[next]]; }
};

// False if the rest of it has to go in another batch.
bool pack_copy(const Transfer& transfer, size_t& copied, Shipment& shipment) {
  const auto from = [copied](BufferSlice slice) {
    return BufferSlice{slice.buffer, slice.offset + copied};
  };
  const size_t rest = transfer.bytes - copied;
  if (rest == 0) return true;
  if (transfer.source.buffer->space()) {
    copied += shipment.add_read(from(transfer.source), {from(transfer.target).host(), rest});
  } else if (!shipment.has_reads()) {  // The source may be what one of those brings.
    copied += shipment.add_write(from(transfer.target), {from(transfer.source).host(), rest});
  }
  return copied == transfer.bytes;
}

bool pack_next(Job& job, Shipment& shipment) {
  const Dispatch* dispatch = job.dispatch();
  if (!dispatch) return pack_copy(job.transfers[job.next], job.copied, shipment);
  if (dispatch->is_empty) return true;
  if (dispatch->step->op.is(prim::kDeviceCopy)) {
    const size_t bytes = dispatch->shapes.outputs[0].bytes();
    return pack_copy({dispatch->inputs[0], dispatch->outputs[0], bytes}, job.copied, shipment);
  }
  static_cast<RemoteKernel&>(*dispatch->kernel).add_to(shipment, *dispatch);
  return true;
}

// A profile takes one kernel at a time.
void pack(Job& job, Shipment& shipment) {
  while (!job.is_sent() && !shipment.is_full() && pack_next(job, shipment)) {
    ++job.next;
    job.copied = 0;
    if (job.tracer) return;
  }
}

// Outlives its queue while replies are due.
class State : public std::enable_shared_from_this<State> {
 public:
  explicit State(std::shared_ptr<RemoteDevice> device) : device_(std::move(device)) {}

  // Goes on until the job is done or has to wait. Then it is resumed by the reply.
  void advance(Job job, Team* team = nullptr) noexcept {
    std::unique_lock lock(mutex_);
    if (team) team_ = team;
    try {
      while (job.drains ? !is_drained(job) : !job.is_sent() && !failure_) {
        if (send(job)) return;
      }
    } catch (...) {
      if (!failure_) failure_ = current_error();
    }
    const std::optional<Error> error = job.drains ? std::exchange(failure_, {}) : failure_;
    if (job.drains) team_ = nullptr;
    lock.unlock();
    error ? job.done->fail(*error) : job.done->complete();
  }

 private:
  struct Flight {
    Shipment shipment;
    std::optional<Job> waiter;
    const Dispatch* traced = nullptr;
    int64_t start_ns = 0;
  };

  bool is_drained(const Job& job) const {
    return (job.is_sent() || failure_) && unanswered_.empty();
  }

  // Whether the job has to wait for the reply.
  bool send(Job& job) {
    const auto flight = std::make_shared<Flight>();
    if (job.tracer && !job.dispatch()->is_empty) flight->traced = job.dispatch();
    flight->start_ns = now_ns();
    if (!failure_) pack(job, flight->shipment);
    const bool must_wait = flight->shipment.has_reads() || flight->traced || job.drains ||
                           unanswered_.size() >= kMostBatchesUnanswered ||
                           bytes_unanswered_ >= kMostBytesUnanswered;
    if (!must_wait && flight->shipment.batch.actions.empty()) return false;
    if (must_wait) flight->waiter = job;

    if (!is_watched_) std::thread(watch, weak_from_this()).detach();
    is_watched_ = true;
    unanswered_.push_back(0);
    try {
      unanswered_.back() = device_->post(
          flight->shipment, [self = shared_from_this(), flight](Value reply, auto error) {
            self->receive(*flight, reply, std::move(error));
          });
    } catch (...) {
      unanswered_.pop_back();
      throw;
    }
    bytes_unanswered_ += flight->shipment.bytes();
    return must_wait;
  }

  void receive(const Flight& flight, const Value& reply, std::optional<Error> error) noexcept {
    try {
      if (!error) trace(flight, flight.shipment.scatter(reply));
    } catch (...) {
      error = current_error();
    }
    {
      const std::lock_guard lock(mutex_);
      unanswered_.pop_front();
      bytes_unanswered_ -= flight.shipment.bytes();
      if (!failure_) failure_ = std::move(error);
    }
    if (flight.waiter) advance(*flight.waiter);
  }

  // A kernel's time is the server's. A copy's includes the network.
  static void trace(const Flight& flight, double kernel_seconds) {
    if (!flight.traced) return;
    const int64_t end_ns = now_ns();
    const auto elapsed_ns = static_cast<double>(end_ns - flight.start_ns);
    const double took_ns =
        kernel_seconds > 0 ? std::min(kernel_seconds * 1e9, elapsed_ns) : elapsed_ns;
    flight.waiter->tracer->record(*flight.traced, end_ns - static_cast<int64_t>(took_ns), false);
  }

  // Nothing tells a queue that its run has been stopped, so while it is in use a thread looks.
  static void watch(const std::weak_ptr<State>& watched) {
    for (int idle = 0;;) {
      std::this_thread::sleep_for(kWatchInterval);
      const std::shared_ptr<State> state = watched.lock();
      if (!state) return;
      const std::lock_guard lock(state->mutex_);
      idle = state->team_ ? 0 : idle + 1;
      if (idle == kIdleWatches) {
        state->is_watched_ = false;
        return;
      }
      state->cancel_if_stopped();
    }
  }

  void cancel_if_stopped() noexcept {
    if (unanswered_.empty() || !team_ || !team_->control().should_stop(false)) return;
    try {
      for (const int64_t number : unanswered_) device_->client().cancel(number);
    } catch (...) {  // NOLINT(bugprone-empty-catch): a broken connection answers them all.
    }
  }

  const std::shared_ptr<RemoteDevice> device_;
  std::mutex mutex_;
  std::deque<int64_t> unanswered_;  // The numbers of their calls.
  size_t bytes_unanswered_ = 0;
  std::optional<Error> failure_;  // The first since the last drain.
  Team* team_ = nullptr;          // From a run's first submission until its drain.
  bool is_watched_ = false;
};

class RemoteQueue final : public Queue {
 public:
  explicit RemoteQueue(std::shared_ptr<RemoteDevice> device)
      : state_(std::make_shared<State>(std::move(device))) {}

  void submit(const Submission& submission, Worker& worker, Event& done) noexcept override {
    start({.done = &done,
           .dispatches = submission.dispatches,
           .order = submission.order,
           .tracer = worker.team().tracer},
          &worker.team());
  }

  void transfer(std::span<const Transfer> transfers, Event& done) noexcept override {
    start({.done = &done, .transfers = transfers});
  }

  void drain(std::span<const Transfer> downloads, Event& done) noexcept override {
    start({.done = &done, .transfers = downloads, .drains = true});
  }

 private:
  // The run, and this queue with it, may end as soon as the event is complete.
  void start(const Job& job, Team* team = nullptr) {
    std::shared_ptr<State>(state_)->advance(job, team);
  }

  const std::shared_ptr<State> state_;
};

}  // namespace

std::unique_ptr<Queue> create_remote_queue(std::shared_ptr<RemoteDevice> device) {
  return std::make_unique<RemoteQueue>(std::move(device));
}

}  // namespace oarlock::remote
