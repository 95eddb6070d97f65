// Gathers a Profile from the threads of some runs. Thread-safe.
#pragma once

#include <map>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "runtime/vm/environment.h"
#include "runtime/vm/profile.h"

namespace oarlock {

class Profiler final : public Tracer {
 public:
  explicit Profiler(const Environment& environment);

  void record(const Dispatch& dispatch, int64_t start_ns, bool helping) override;
  void record_transfer(int32_t device, bool is_upload, size_t bytes, int64_t start_ns) override;
  // After the runs.
  Profile finish(int runs);

 private:
  int kernel_index(const Dispatch& dispatch);
  void add_span(int kernel, bool helping, int64_t start_ns, double duration);

  const Environment& environment_;
  const int64_t origin_ns_;
  std::mutex mutex_;
  Profile profile_;
  std::unordered_map<const Step*, int> kernels_;
  std::map<std::pair<int32_t, bool>, int> transfers_;  // By device and direction.
  std::vector<std::vector<Shape>> last_shapes_;  // For each kernel: its inputs, then its outputs.
  std::unordered_map<std::thread::id, int> threads_;
};

}  // namespace oarlock
