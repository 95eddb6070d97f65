#include "runtime/sched/team.h"

#include <algorithm>

#include "runtime/sched/clock.h"
#include "runtime/sched/fork.h"

namespace oarlock {
namespace {

// How long a worker of a run that is under way looks for more. It spans the serial kernels between
// two parallel ones, since coming back through the pool takes longer than they do.
constexpr int64_t kPatienceNs = 150'000;
// A dozing caller still has to look for interrupts and the deadline.
constexpr std::chrono::milliseconds kDoze{5};

}  // namespace

void WorkList::push_back(Work& work) {
  work.previous_ = last_;
  work.next_ = nullptr;
  (last_ ? last_->next_ : first_) = &work;
  last_ = &work;
}

Work* WorkList::remove(Work* work) {
  if (!work) return nullptr;
  (work->previous_ ? work->previous_->next_ : first_) = work->next_;
  (work->next_ ? work->next_->previous_ : last_) = work->previous_;
  return work;
}

Team::Team(const std::shared_ptr<ThreadPool>& pool, int size, bool has_caller)
    : pool_(pool),
      load_(pool->load_),
      pool_concurrency_(pool->concurrency()),
      has_caller_(has_caller),
      engaged_(has_caller ? 1 : 0),
      ready_(size) {
  // The threads that were counted before a fork are not in the child.
  if (load_->fork_generation.exchange(fork_generation()) != fork_generation()) load_->threads = 0;
  for (int index = 0; index < size; ++index) workers_.emplace_back(*this, index, size);
  for (int index = size - 1; index >= engaged_; --index) free_places_.push_back(&workers_[index]);
}

void Team::run_to_end(Work& first) {
  Worker& caller = workers_[0];
  running_.store(true, std::memory_order_relaxed);
  load_->threads.fetch_add(1, std::memory_order_relaxed);
  first.run(caller);
  while (running_.load(std::memory_order_acquire)) {
    work_until_idle(caller);
    doze();
  }
  if (wake_policy_.has_wanted_help()) wake_policy_.end_run(now_ns());
  load_->threads.fetch_sub(1, std::memory_order_relaxed);
}

void Team::doze() {
  if (!running_.load(std::memory_order_acquire)) return;
  workers_[0].should_stop();
  std::unique_lock lock(mutex_);
  if (ready_count_ > 0 || !running_.load(std::memory_order_acquire)) return;
  caller_dozing_.store(true);
  wake_caller_.wait_for(lock, kDoze);
  caller_dozing_.store(false);
}

void Team::start(Work& first) {
  running_.store(true, std::memory_order_relaxed);
  post(first);
}

void Team::finish(const Worker& worker) {
  running_.store(false, std::memory_order_release);
  if (!has_caller_ || is_caller(worker)) return;
  const std::lock_guard lock(mutex_);
  wake_caller_.notify_one();
}

void Team::post(Work& ready, const Worker* from) {
  {
    const std::lock_guard lock(mutex_);
    ready_[from ? from->index() : 0].push_back(ready);
    ++ready_count_;
    has_ready_.store(true, std::memory_order_relaxed);
  }
  recruit(1, from);
}

void Team::post(std::span<Work* const> ready, const Worker& from) {
  const auto count = static_cast<int>(ready.size());
  {
    const std::lock_guard lock(mutex_);
    for (size_t i = 0; i < ready.size(); ++i)
      ready_[i * ready_.size() / ready.size()].push_back(*ready[i]);
    ready_count_ += count;
    has_ready_.store(true, std::memory_order_relaxed);
  }
  recruit(count, &from);
}

Work* Team::take_work(const Worker& worker) {
  if (!has_ready_.load(std::memory_order_relaxed)) return nullptr;
  const std::lock_guard lock(mutex_);
  if (ready_count_ == 0) return nullptr;
  if (--ready_count_ == 0) has_ready_.store(false, std::memory_order_relaxed);
  Work* work = ready_[worker.index()].pop_front();
  for (size_t other = worker.index() + 1; !work; ++other)
    work = ready_[other % ready_.size()].pop_back();
  return work;
}

void Team::recruit(int count, const Worker* from) {
  if (caller_dozing_.load()) wake_caller_.notify_one();
  int engaged = engaged_.load();
  if (engaged == size()) return;
  if (from && is_caller(*from) && !wake_policy_.should_ask(now_ns())) return;
  // A run with no thread at all gets one however busy the pool is.
  count = std::min(count, std::max(room(), engaged == 0 ? 1 : 0));
  while (count > 0 && engaged < size()) {
    if (!engaged_.compare_exchange_weak(engaged, engaged + 1)) continue;
    --count;
    try {
      Task offer(this);
      if (const auto pool = pool_.lock()) pool->submit(std::move(offer));
    } catch (...) {
      return;  // The offer's destruction has dealt with it.
    }
  }
}

Worker* Team::take_place() {
  const std::lock_guard lock(mutex_);
  Worker* worker = free_places_.back();
  free_places_.pop_back();
  return worker;
}

// A helper arrives.
void Team::run() noexcept {
  Worker* worker = take_place();
  load_->threads.fetch_add(1, std::memory_order_relaxed);
  while (true) {
    work_until_idle(*worker);
    // Leaving under the lock: whoever posts next sees that the place is free, and asks for another.
    const std::lock_guard lock(mutex_);
    if (ready_count_ > 0 && !should_give_way(*worker)) continue;
    load_->threads.fetch_sub(1, std::memory_order_relaxed);
    free_places_.push_back(worker);
    --engaged_;
    return;
  }
}

// The pool has dropped an offer. If that leaves work with no thread at all, this one winds it up.
void Team::abandon() noexcept {
  {
    const std::lock_guard lock(mutex_);
    if (ready_count_ == 0 || engaged_.load() > 1) {
      --engaged_;
      return;
    }
  }
  control_.stop(
      {ErrorKind::kDevice, "the thread pool refused the run; it may have been shut down"});
  run();
}

void Team::work_until_idle(Worker& worker) {
  Spinner spinner(kPatienceNs);
  do {
    if (do_something(worker)) spinner.reset();
  } while (running_.load(std::memory_order_relaxed) && !should_give_way(worker) && spinner.spin());
}

bool Team::should_give_way(const Worker& worker) const {
  return room() < 0 && !is_caller(worker) && engaged_.load() > 1;
}

bool Team::do_something(Worker& worker) {
  if (Work* work = take_work(worker)) {
    reconsider(worker);
    work->run(worker);
    return true;
  }
  for (Worker& owner : workers_) {
    if (worker.help(owner)) return true;
  }
  return false;
}

}  // namespace oarlock
