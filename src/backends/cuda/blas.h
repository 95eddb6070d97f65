// Matrix products of float32 and float64 by cuBLASLt, at the precision of their operands: never
// TF32. The device's context must be current.
#pragma once

#include <map>
#include <mutex>

#include "backends/cuda/blas_api.h"
#include "backends/gpu/device/commands.h"

namespace oarlock::cuda {

// One for each device. The library is loaded at the first product. Thread-safe.
class BlasLibrary {
 public:
  BlasLibrary(Context context, int capability);
  ~BlasLibrary();

  // Null if it is absent, turned off, or cannot start just now.
  lt::Handle handle();

  Context const context;
  const size_t workspace_bytes;

 private:
  const bool is_enabled_;
  std::mutex mutex_;
  lt::Handle handle_ = nullptr;
};

// One for each stream, whose products share a workspace. Not thread-safe.
class Multiplier {
 public:
  explicit Multiplier(BlasLibrary& library);
  ~Multiplier();

  bool covers(const gpu::ProductShape& product);
  void enqueue(const gpu::CommandList& list, const gpu::Command& command, StreamId stream);

 private:
  struct Plan;

  // Null if the library has no algorithm for it.
  const Plan* plan_for(const gpu::ProductShape& product);
  std::unique_ptr<Plan> make_plan(const gpu::ProductShape& product) const;

  BlasLibrary& library_;
  lt::Handle handle_ = nullptr;
  OwnedMemory workspace_;
  size_t workspace_bytes_ = 0;
  std::map<gpu::ProductShape, std::unique_ptr<Plan>> plans_;
};

}  // namespace oarlock::cuda
