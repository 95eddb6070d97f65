#include "tests/cuda_double/machine.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>

namespace cuda_double {
namespace {

constexpr size_t kPage = 4096;
// Between allocations, so that a stray access lands in none.
constexpr size_t kGap = 16 * kPage;

size_t footprint(size_t size) { return (size + kPage - 1) / kPage * kPage + kGap; }

class Controls final : public Control {
  static auto lock() { return std::unique_lock(machine().mutex); }

  void collect_violations(bool is_collecting) override {
    const auto held = lock();
    machine().is_collecting = is_collecting;
  }
  std::vector<std::string> take_violations() override {
    const auto held = lock();
    return std::exchange(machine().violations, {});
  }
  int64_t calls(const std::string& function) override {
    const auto held = lock();
    return machine().calls[function];
  }
  void fail_call(int64_t skipped, int status, const std::string& function) override {
    const auto held = lock();
    machine().injection = {skipped, status, function, ""};
  }
  std::string failed_function() override {
    const auto held = lock();
    return machine().injection.failed;
  }
  int64_t live_objects(const std::string& kind) override {
    const auto held = lock();
    return machine().count(kind);
  }
  bool has_current_context() override { return !context_stack().empty(); }
  int64_t pending_work() override {
    const auto held = lock();
    return machine().pending_work();
  }
  int64_t kernels_run() override {
    const auto held = lock();
    return machine().kernels_run;
  }
  void pause(bool is_paused) override {
    const auto held = lock();
    machine().is_paused = is_paused;
    machine().changed.notify_all();
  }
  void wait_for_a_waiter() override {
    auto held = lock();
    machine().changed.wait(held, [] { return machine().waiters > 0; });
  }
  void set_free_bytes(size_t bytes) override {
    const auto held = lock();
    machine().free_bytes = bytes;
  }
};

}  // namespace

Machine& machine() {
  static auto* const machine = new Machine;
  return *machine;
}

std::vector<Context>& context_stack() {
  thread_local std::vector<Context> stack;
  return stack;
}

int& captures_begun() {
  thread_local int count = 0;
  return count;
}

void merge(Clock& into, const Clock& other) {
  for (const auto& [stream, tick] : other) into[stream] = std::max(into[stream], tick);
}

Status enter(const char* function, int needs, const std::function<Status()>& body) {
  Machine& m = machine();
  const std::lock_guard lock(m.mutex);
  try {
    if ((needs & kContext) != 0)
      require(!context_stack().empty() && m.context_retains > 0, "no context is current");
    if ((needs & kNoCapture) != 0) require(captures_begun() == 0, "this thread is capturing");
    ++m.calls[function];
    if ((needs & kInfallible) == 0) {
      ++m.calls[""];
      const bool is_chosen = m.injection.function.empty() || m.injection.function == function;
      if (is_chosen && m.injection.skipped >= 0 && m.injection.skipped-- == 0) {
        m.injection.failed = function;
        return m.injection.status;
      }
    }
    return body();
  } catch (const Violation& violation) {
    m.report(std::string(function) + ": " + violation.what);
    return kInvalidValue;
  }
}

void Machine::report(const std::string& violation) {
  if (is_collecting) return violations.push_back(violation);
  std::fprintf(stderr, "CUDA is misused: %s\n", violation.c_str());
  std::abort();
}

int64_t Machine::count(const std::string& kind) const {
  if (kind.empty()) return std::ssize(objects_) + std::ssize(allocations_) + context_retains;
  return std::ranges::count_if(objects_, [&](const auto& o) { return o.second.first == kind; });
}

Address Machine::allocate(size_t size, bool is_pinned) {
  require(size > 0, "the size is 0");
  if (size > (is_pinned ? kAddressSpace / 8 : free_bytes)) return 0;
  if (base_ == 0) {
    void* all = mmap(nullptr, kAddressSpace, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(all != MAP_FAILED, "the double has no address space");
    base_ = std::bit_cast<Address>(all);
    cursor_ = base_ + kGap;
  }
  // Addresses come round again as late as possible.
  for (bool has_wrapped = false;;) {
    const auto next = allocations_.lower_bound(cursor_);
    const bool is_last = next == allocations_.end();
    if (cursor_ + footprint(size) <= (is_last ? base_ + kAddressSpace : next->first)) break;
    if (is_last && std::exchange(has_wrapped, true)) return 0;
    cursor_ = is_last ? base_ + kGap : next->first + footprint(next->second.size);
  }
  const Address address = std::exchange(cursor_, cursor_ + footprint(size));
  allocations_[address] = {size, is_pinned};
  if (!is_pinned) free_bytes -= size;
  // NaNs, as far as that is cheap.
  std::memset(std::bit_cast<void*>(address), 0xFF, std::min(size, size_t{1} << 20));
  return address;
}

void Machine::free(Address address, bool is_pinned) {
  const auto found = allocations_.find(address);
  require(found != allocations_.end() && found->second.is_pinned == is_pinned, "not allocated");
  const size_t size = found->second.size;
  for (const auto& [number, timeline] : timelines_) {
    for (const Pending& pending : timeline.pending) {
      for (const Address pointer : pending.work.pointers)
        require(pointer - address >= size, "unfinished work uses the memory");
    }
  }
  madvise(std::bit_cast<void*>(address), size, MADV_DONTNEED);
  if (!is_pinned) free_bytes += size;
  allocations_.erase(found);
}

bool Machine::holds(Address address, size_t size, bool is_pinned) const {
  auto found = allocations_.upper_bound(address);
  if (found == allocations_.begin()) return false;
  --found;
  return found->second.is_pinned == is_pinned &&
         address + size <= found->first + found->second.size;
}

void Machine::access(Address address, size_t size, bool is_write) {
  auto found = allocations_.upper_bound(address);
  if (found == allocations_.begin() || address + size > (--found)->first + found->second.size)
    return report(is_write ? "a store is out of bounds" : "a load is out of bounds");
  Allocation& allocation = found->second;
  if (allocation.current[0].end == 0 && allocation.current[1].end == 0)
    touched_.push_back(&allocation);
  Use& use = allocation.current[is_write ? 1 : 0];
  use = {std::min(use.begin, address), std::max(use.end, address + size), is_write};
}

void Machine::check_order(int stream, const Clock& clock) {
  const auto is_known = [](const Clock& to, const Use& use) {
    return to.contains(use.stream) && to.at(use.stream) >= use.tick;
  };
  // What the host knows of, and all pending work too, can race with nothing any more.
  const auto is_settled = [&](const Use& use) {
    return is_known(host_, use) && std::ranges::all_of(timelines_, [&](const auto& entry) {
             return entry.second.pending.empty() || is_known(entry.second.pending[0].clock, use);
           });
  };
  for (Allocation* allocation : std::exchange(touched_, {})) {
    for (Use& current : allocation->current) {
      Use use = std::exchange(current, {});
      if (use.end == 0) continue;
      for (const Use& earlier : allocation->history) {
        if ((use.is_write || earlier.is_write) && use.begin < earlier.end &&
            earlier.begin < use.end && !is_known(clock, earlier))
          report("two streams use the same memory, and neither waits for the other");
      }
      use.stream = stream;
      use.tick = clock.at(stream);
      allocation->history.push_back(use);
    }
    std::erase_if(allocation->history, is_settled);
  }
}

void Machine::enqueue(StreamId id, Work work) {
  auto& stream = find<Stream>(id);
  for (const Address pointer : work.pointers)
    require(holds(pointer, 1, false) || holds(pointer, 1, true), "a pointer is not allocated");
  if (stream.captured) return stream.captured->push_back(std::move(work));
  merge(stream.clock, host_);
  ++stream.clock[stream.number];
  timelines_[stream.number].pending.push_back({std::move(work), stream.clock});
}

void Machine::run_until(int stream, int64_t tick) {
  Timeline& timeline = timelines_[stream];
  while (timeline.done < tick) {
    const Pending& next = timeline.pending.front();
    for (const auto& [other, other_tick] : next.clock) {
      if (other != stream) run_until(other, other_tick);
    }
    next.work.run();
    check_order(stream, next.clock);
    timeline.pending.pop_front();
    ++timeline.done;
  }
}

bool Machine::has_run(const Clock& clock) {
  return std::ranges::all_of(clock,
                             [&](const auto& e) { return timelines_[e.first].done >= e.second; });
}

void Machine::tell_host(const Clock& clock) { merge(host_, clock); }

void Machine::synchronize(const Clock& clock) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization)
  const Clock awaited = clock;  // Its owner may change while this waits.
  ++waiters;
  changed.notify_all();
  changed.wait(mutex, [&] { return !is_paused; });
  --waiters;
  for (const auto& [stream, tick] : awaited) run_until(stream, tick);
  tell_host(awaited);
}

int64_t Machine::pending_work() const {
  int64_t count = 0;
  for (const auto& [number, timeline] : timelines_) count += std::ssize(timeline.pending);
  return count;
}

}  // namespace cuda_double

EXPORTED cuda_double::Control* cuda_double_control() {
  static cuda_double::Controls controls;
  return &controls;
}
