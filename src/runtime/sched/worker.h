// One place in a team, held by one thread at a time.
#pragma once

#include <atomic>
#include <exception>
#include <vector>

#include "runtime/sched/parallel.h"

namespace oarlock {

class Team;
struct Dispatch;

// Receives the time that threads spend on kernels. Called from all of them at once.
class Tracer {
 public:
  virtual ~Tracer() = default;
  // The work ended just now. `helping`: on tiles of a kernel that another thread runs.
  virtual void record(const Dispatch& dispatch, int64_t start_ns, bool helping) = 0;
  // The VM has handed a queue a copy of a value, to or from the device with this index.
  virtual void record_transfer(int32_t /*device*/, bool /*is_upload*/, size_t /*bytes*/,
                               int64_t /*start_ns*/) {}
};

class alignas(64) Worker final : public Parallel {
 public:
  Worker(Team& team, int index, int team_size) : team_(team), index_(index), ranges_(team_size) {}

  Team& team() const { return team_; }
  int index() const { return index_; }
  bool should_stop() const;

  void for_each(int64_t tiles, Body body) override;
  void check_stop() override;

  // Works on the tiles that `owner` has on offer. False if it has none. Any thread may offer.
  bool help(Worker& owner);

  // What this worker is running, while its team is being traced.
  const Dispatch* traced = nullptr;

 private:
  // The tiles [next, end) in one word, so that taking from either side is one compare-and-swap.
  struct alignas(64) Range {
    std::atomic<uint64_t> bounds{0};
  };

  void share(int64_t first, uint32_t count, const Body& body);
  void run_tiles(Worker& owner) noexcept;
  bool claim(Worker& owner, uint32_t& tile) const;

  Team& team_;
  const int index_;

  // The offer. Its plain fields change only while it is closed and has no visitors.
  alignas(64) std::atomic<bool> open_{false};
  std::atomic<int> visitors_{0};
  const Body* body_ = nullptr;
  int64_t first_tile_ = 0;
  std::vector<Range> ranges_;  // One for each worker of the team.
  std::atomic<bool> failed_{false};
  std::exception_ptr failure_;
};

}  // namespace oarlock
