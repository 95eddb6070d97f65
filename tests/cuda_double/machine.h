// The state of the double: objects, memory, and streams with the order between them.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "backends/cuda/blas_api.h"
#include "tests/cuda_double/control.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace cuda_double {

using namespace oarlock::cuda;  // NOLINT(google-build-using-namespace)

constexpr Status kInvalidValue = 1;
constexpr size_t kAddressSpace = size_t{32} << 30;

struct Violation {
  std::string what;
};

inline void require(bool condition, const char* rule) {
  if (!condition) throw Violation{rule};
}

// For each stream, how much of its work comes before.
using Clock = std::map<int, int64_t>;

struct Work {
  std::vector<Address> pointers;  // Their allocations must last until it has run.
  std::function<void()> run;
};

struct Object {
  virtual ~Object() = default;
};

struct Graph : Object {
  static constexpr const char* kKind = "graph";
  struct Node {
    NodeId id;
    bool is_child;
    std::vector<Work> work;
  };
  std::vector<Node> nodes;
};

struct Stream : Object {
  static constexpr const char* kKind = "stream";
  int number = 0;
  Clock clock;
  std::optional<std::vector<Work>> captured;
};

// Its mutex is held throughout every call.
class Machine {
 public:
  template <class Id, class T>
  Id add(std::shared_ptr<T> object) {
    objects_[++last_id_] = {T::kKind, std::move(object)};
    return reinterpret_cast<Id>(last_id_);  // NOLINT(performance-no-int-to-ptr)
  }
  // Identifiers are never reused, so a stale one is caught.
  template <class T>
  std::shared_ptr<T> share(const void* id) {
    const auto found = objects_.find(reinterpret_cast<uintptr_t>(id));
    if (found == objects_.end() || found->second.first != T::kKind)
      throw Violation{std::string("not a live ") + T::kKind};
    return std::static_pointer_cast<T>(found->second.second);
  }
  template <class T>
  T& find(const void* id) {
    return *share<T>(id);
  }
  template <class T>
  void remove(const void* id) {
    find<T>(id);
    objects_.erase(reinterpret_cast<uintptr_t>(id));
  }
  int64_t count(const std::string& kind) const;

  // 0 if there is no room.
  Address allocate(size_t size, bool is_pinned);
  void free(Address address, bool is_pinned);
  bool holds(Address address, size_t size, bool is_pinned) const;
  Address base() const { return base_; }
  // By the work that is running.
  void access(Address address, size_t size, bool is_write);

  void enqueue(StreamId stream, Work work);
  bool has_run(const Clock& clock);
  // Runs all that comes before, and tells the host so.
  void synchronize(const Clock& clock);
  void tell_host(const Clock& clock);
  int64_t pending_work() const;

  void report(const std::string& violation);

  std::mutex mutex;
  std::condition_variable_any changed;
  bool is_paused = false;
  int waiters = 0;
  bool is_initialized = false;
  int context_retains = 0;
  size_t free_bytes = size_t{8} << 30;
  int64_t kernels_run = 0;
  bool is_collecting = false;
  std::vector<std::string> violations;
  std::map<std::string, int64_t> calls;
  struct {
    int64_t skipped = -1;
    Status status = 0;
    std::string function;
    std::string failed;
  } injection;

 private:
  struct Use {
    Address begin = ~Address{0};
    Address end = 0;
    bool is_write = false;
    int stream = 0;
    int64_t tick = 0;
  };
  struct Allocation {
    size_t size;
    bool is_pinned;
    std::vector<Use> history;
    Use current[2];  // Reads and writes.
  };
  struct Pending {
    Work work;
    Clock clock;
  };
  struct Timeline {
    std::deque<Pending> pending;
    int64_t done = 0;
  };

  void run_until(int stream, int64_t tick);
  void check_order(int stream, const Clock& clock);

  uintptr_t last_id_ = 0x1000;
  std::map<uintptr_t, std::pair<std::string, std::shared_ptr<Object>>> objects_;
  Address base_ = 0;
  Address cursor_ = 0;
  std::map<Address, Allocation> allocations_;
  std::vector<Allocation*> touched_;
  std::map<int, Timeline> timelines_;
  Clock host_;
};

Machine& machine();
void merge(Clock& into, const Clock& other);

// Of this thread.
std::vector<Context>& context_stack();
int& captures_begun();

enum Needs : uint8_t {
  kNothing = 0,
  kContext = 1,
  kNoCapture = 2,   // It is among the calls that a capturing thread may not make.
  kInfallible = 4,  // Failures are not injected into it.
};

// The frame of every exported function.
Status enter(const char* function, int needs, const std::function<Status()>& body);
#define CALL(needs, ...)                                         \
  return ::cuda_double::enter(__func__, needs, [&]() -> Status { \
    __VA_ARGS__;                                                 \
    return kSuccess;                                             \
  })

Work kernel_work(const KernelNodeParameters& parameters);

}  // namespace cuda_double
