#include "backends/gpu/device/queue.h"

#include <pthread.h>

#include <condition_variable>
#include <thread>

#include "backends/gpu/device/gpu_device.h"
#include "runtime/sched/clock.h"

namespace oarlock::gpu {
namespace {

class DeviceCopyKernel final : public Kernel {
 public:
  explicit DeviceCopyKernel(std::string_view backend) : backend_(backend) {}

  std::string_view backend() const override { return backend_; }
  std::string_view name() const override { return "device_copy"; }
  KernelPlan prepare(const KernelShapes& shapes) override {
    OARLOCK_ASSERT(shapes.inputs[0].is_dense() && shapes.outputs[0].is_dense());
    return {.bytes = static_cast<double>(shapes.outputs[0].bytes())};
  }
  void run(const KernelArgs&) override {
    fail(ErrorKind::kInternal, "a copy between devices must be submitted to a queue");
  }

 private:
  std::string_view backend_;
};

}  // namespace

std::unique_ptr<Kernel> create_copy_kernel(std::string_view backend) {
  return std::make_unique<DeviceCopyKernel>(backend);
}

// One call of submit(), transfer() or drain(), and how far it has got.
struct GpuQueue::Job {
  Event* done = nullptr;
  std::span<const Transfer> transfers;
  bool drains = false;
  std::span<const Dispatch> dispatches;
  std::span<const int32_t> order;
  StringPool* strings = nullptr;
  Team* team = nullptr;
  Ref<Buffer> scratch;

  size_t next = 0;             // In `order` or `transfers`.
  size_t copied = 0;           // Of that one's bytes.
  uint64_t last_download = 0;  // Its number in the lane.
  std::optional<Error> error;

  size_t size() const { return order.size() + transfers.size(); }
  Tracer* tracer() const { return team ? team->tracer : nullptr; }
  // A profile takes one kernel at a time, and waits for each.
  bool needs_thread() const { return tracer() != nullptr; }
  void report() const { error ? done->fail(*error) : done->complete(); }
};

class GpuQueue::State : public std::enable_shared_from_this<State> {
 public:
  State(GpuQueue& queue, GpuDevice& device)
      : pipeline(std::in_place, device.driver(), device, device.staging()), queue_(queue) {}

  // Goes as far as it can without waiting. Gives the lane to wait for, or nothing when it is done.
  std::optional<Lane> advance(Job& job);
  // Leaves the job to the queue's thread. False, with the job's error set, if there can be none.
  bool defer(Job& job);
  void close();

  std::mutex mutex;
  std::optional<Pipeline> pipeline;  // Until the queue is closed.
  Ref<Buffer> scratch;               // Kernels run in order, so they share it.

 private:
  std::optional<Lane> send(Job& job);
  std::optional<Lane> send_next(Job& job);
  std::optional<Lane> send_copy(Job& job, const Transfer& transfer);
  void trace(Job& job, std::unique_lock<std::mutex>& lock);
  void serve();

  GpuQueue& queue_;
  std::vector<Job> waiting_;
  std::condition_variable has_work_;
  bool has_thread_ = false;
};

std::optional<Lane> GpuQueue::State::send_copy(Job& job, const Transfer& transfer) {
  while (job.copied < transfer.bytes) {
    const Lane lane = lane_of(transfer);
    // The source of an upload may be what an earlier step of this job downloads.
    if (lane == Lane::kUpload && pipeline->collected(Lane::kDownload) < job.last_download)
      return Lane::kDownload;
    if (!pipeline->has_room(lane)) return lane;
    job.copied += pipeline->copy(transfer, job.copied);
    if (lane == Lane::kDownload) job.last_download = pipeline->sent(lane);
  }
  job.copied = 0;
  ++job.next;
  return std::nullopt;
}

std::optional<Lane> GpuQueue::State::send_next(Job& job) {
  if (job.order.empty()) return send_copy(job, job.transfers[job.next]);
  const Dispatch& dispatch = job.dispatches[job.order[job.next]];
  if (dispatch.is_empty) {
    ++job.next;
    return std::nullopt;
  }
  try {
    if (const Kernel& kernel = *dispatch.kernel; typeid(kernel) == typeid(DeviceCopyKernel)) {
      return send_copy(
          job, {dispatch.inputs[0], dispatch.outputs[0], dispatch.shapes.outputs[0].bytes()});
    }
    if (!pipeline->has_room(Lane::kCompute)) return Lane::kCompute;
    SerialParallel serial;
    pipeline->begin_dispatch(dispatch, job.scratch.get());
    dispatch.kernel->run({dispatch.shapes,
                          dispatch.inputs,
                          dispatch.outputs,
                          {job.scratch.get(), 0},
                          serial,
                          *job.strings,
                          &queue_});
  } catch (...) {
    pipeline->end_dispatch();
    throw dispatch.blame(current_error());
  }
  pipeline->end_dispatch();
  ++job.next;
  if (pipeline->is_batch_full()) pipeline->flush();
  return std::nullopt;
}

std::optional<Lane> GpuQueue::State::send(Job& job) {
  if (job.team && job.team->control().should_stop(false)) job.next = job.size();
  std::optional<Lane> blocked;
  try {
    while (!blocked && !pipeline->failure() && job.next < job.size()) blocked = send_next(job);
    pipeline->flush();
    return blocked;
  } catch (...) {
    job.error = current_error();
    job.next = job.size();
    pipeline->discard();
    return std::nullopt;
  }
}

std::optional<Lane> GpuQueue::State::advance(Job& job) {
  pipeline->collect();
  if (const std::optional<Lane> blocked = send(job)) return blocked;
  // Even after a failure: until then, downloads may write to the caller's memory.
  if (pipeline->collected(Lane::kDownload) < job.last_download) return Lane::kDownload;
  if (job.drains && pipeline->busy_lane()) return pipeline->busy_lane();
  if (!job.error) job.error = pipeline->failure();
  if (job.drains) pipeline->take_failure();
  return std::nullopt;
}

void GpuQueue::State::trace(Job& job, std::unique_lock<std::mutex>& lock) {
  const std::span<const int32_t> order = job.order;
  for (size_t position = 0; position < order.size() && !job.error; ++position) {
    pipeline->wait_for_all(&lock);
    const int64_t start_ns = now_ns();
    job.order = order.subspan(position, 1);
    job.next = 0;
    for (bool is_done = false; !is_done;) {
      pipeline->set_timed(true);
      const std::optional<Lane> blocked = advance(job);
      pipeline->set_timed(false);
      if (blocked) pipeline->wait(*blocked, &lock);
      is_done = !blocked;
    }
    pipeline->wait_for_all(&lock);
    const int64_t on_device_ns = pipeline->take_nanoseconds();
    const Dispatch& dispatch = job.dispatches[order[position]];
    if (dispatch.is_empty || job.error || job.team->control().is_stopped()) continue;
    job.tracer()->record(dispatch, on_device_ns > 0 ? now_ns() - on_device_ns : start_ns, false);
  }
}

bool GpuQueue::State::defer(Job& job) {
  try {
    // It is never joined: completing an event may call a thread pool, which may be waiting for
    // whoever destroys the queue. Once the queue is closed it touches nothing but this object.
    if (!has_thread_) std::thread([self = shared_from_this()] { self->serve(); }).detach();
    has_thread_ = true;
    waiting_.push_back(job);
  } catch (const std::exception& error) {
    pipeline->wait_for_all();
    if (job.drains) pipeline->take_failure();
    job.error = Error(ErrorKind::kDevice, error.what()).within("cannot start a GPU's thread");
    return false;
  }
  has_work_.notify_one();
  return true;
}

void GpuQueue::State::serve() {
  pthread_setname_np(pthread_self(), "oarlock-gpu");
  std::unique_lock lock(mutex);
  while (true) {
    has_work_.wait(lock, [&] { return !waiting_.empty() || !pipeline; });
    if (!pipeline) return;
    std::optional<Lane> first_blocked;
    auto ready = waiting_.begin();
    for (; ready != waiting_.end() && !ready->needs_thread(); ++ready) {
      const std::optional<Lane> blocked = advance(*ready);
      if (!blocked) break;
      if (!first_blocked) first_blocked = blocked;
    }
    if (ready == waiting_.end()) {
      if (first_blocked) pipeline->wait(*first_blocked, &lock);
      continue;
    }
    Job job = std::move(*ready);
    waiting_.erase(ready);
    if (job.needs_thread()) trace(job, lock);
    job.scratch = {};
    lock.unlock();
    job.report();
    lock.lock();
  }
}

void GpuQueue::State::close() {
  const std::lock_guard lock(mutex);
  pipeline.reset();
  scratch = {};
  has_work_.notify_one();
}

GpuQueue::GpuQueue(GpuDevice& device)
    : device_(device), state_(std::make_shared<State>(*this, device)) {
  state_->pipeline->set_fault_buffer(device.allocator().allocate(sizeof(Fault)));
  device.add_queue(*this);
}

GpuQueue::~GpuQueue() {
  if (!device_.lifetime().is_alive()) {
    // The state is abandoned, without its destructor.
    static std::atomic<void*> abandoned;
    abandoned = new (std::nothrow) std::shared_ptr<State>(std::move(state_));
    return;
  }
  device_.remove_queue(*this);
  state_->close();
}

// Allocating may wait for this very queue, so the lock is not held then.
Ref<Buffer> GpuQueue::scratch_for(const Submission& submission) {
  const Dispatch* neediest = nullptr;
  for (const int32_t index : submission.order) {
    const Dispatch& dispatch = submission.dispatches[index];
    if (!neediest || dispatch.plan.scratch_bytes > neediest->plan.scratch_bytes)
      neediest = &dispatch;
  }
  if (!neediest || neediest->plan.scratch_bytes == 0) return {};
  std::unique_lock lock(state_->mutex);
  Ref<Buffer>& kept = state_->scratch;
  if (kept && kept->size() >= neediest->plan.scratch_bytes) return kept;
  kept = {};
  lock.unlock();
  try {
    Ref<Buffer> scratch = device_.allocator().allocate(neediest->plan.scratch_bytes);
    lock.lock();
    return kept = std::move(scratch);
  } catch (const Error& error) {
    throw neediest->blame(error);
  }
}

void GpuQueue::start(Job job) noexcept {
  try {
    device_.lifetime().require_alive(device_.name());
    const std::lock_guard lock(state_->mutex);
    const bool must_wait = job.needs_thread() || state_->advance(job);
    const bool is_deferred = must_wait && state_->defer(job);
    job.scratch = {};
    if (is_deferred) return;
  } catch (...) {
    job.error = current_error();
  }
  job.report();
}

void GpuQueue::submit(const Submission& submission, Worker& worker, Event& done) noexcept {
  Job job{.done = &done,
          .dispatches = submission.dispatches,
          .order = submission.order,
          .strings = &submission.strings,
          .team = &worker.team()};
  try {
    device_.lifetime().require_alive(device_.name());
    job.scratch = scratch_for(submission);
  } catch (...) {
    return done.fail(current_error());
  }
  start(std::move(job));
}

void GpuQueue::transfer(std::span<const Transfer> transfers, Event& done) noexcept {
  start({.done = &done, .transfers = transfers});
}

void GpuQueue::drain(std::span<const Transfer> downloads, Event& done) noexcept {
  start({.done = &done, .transfers = downloads, .drains = true});
}

void GpuQueue::launch(const Launch& launch) { state_->pipeline->launch(launch); }

bool GpuQueue::multiply(const Product& product) { return state_->pipeline->multiply(product); }

void GpuQueue::finish() {
  const std::lock_guard lock(state_->mutex);
  state_->pipeline->complete([&] { state_->pipeline->flush(); });
}

void GpuQueue::release_buffers() {
  std::unique_lock lock(state_->mutex);
  state_->pipeline->wait_for_all(&lock);
}

}  // namespace oarlock::gpu
