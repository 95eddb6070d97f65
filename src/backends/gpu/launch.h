// Where the GPU kernels, which are written once, meet the back end that runs them.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "runtime/device/device.h"

namespace oarlock::gpu {

enum class Dialect : uint8_t { kOpenCl, kCuda };

constexpr std::string_view backend_name(Dialect dialect) {
  return dialect == Dialect::kCuda ? "cuda" : "opencl";
}

// What a kernel's source may depend on, besides its operation, types and ranks.
struct Capabilities {
  Dialect dialect = Dialect::kOpenCl;
  int most_threads = 256;          // In a group.
  size_t local_bytes = 32 * 1024;  // Of a group's shared memory.
  int compute_units = 1;
};

// A built kernel. Its back end has the subclass. Immutable.
class Function {
 public:
  virtual ~Function() = default;
};

// Thread-safe, and outlives the kernels that it is given to.
class Builder {
 public:
  virtual ~Builder() = default;

  virtual const Capabilities& capabilities() const = 0;
  // `source` is complete, in the device's dialect, and has one entry point, kEntryPoint. A source
  // is built once, and then kept in memory and on disk. Failing is a device error with the log.
  virtual std::shared_ptr<const Function> build(const std::string& source) = 0;
};

constexpr std::string_view kEntryPoint = "run";

// The entry point's parameters are, in this order:
//   a pointer to the start of each buffer;
//   by value, a struct of 64-bit integers: the offset of each slice in bytes, `integers`, and last
//     a tag by which the queue knows this launch;
//   a pointer to a Fault.
struct Launch {
  const Function& function;
  std::array<uint32_t, 3> groups;  // None is 0. The second and third are at most 65,535.
  std::array<uint32_t, 3> threads;
  std::span<const BufferSlice> buffers;
  uint32_t written = 0;  // Bit i: it may write to buffer i.
  std::span<const int64_t> integers;
  // Null unless it can fault. A format string with static storage, for the three values of a Fault.
  const char* fault_message = nullptr;
};

// A bad value in an input, which fails the run with an input error. The thread that changes `tag`
// from 0 to its launch's tag fills in the values. A kernel that faults stays within its buffers.
struct Fault {
  int32_t tag;
  int32_t unused;
  std::array<int64_t, 3> values;
};

// Row-major, or its transpose. In elements.
struct Matrix {
  BufferSlice slice;
  bool is_transposed = false;
  int64_t leading = 0;  // From one stored row to the next.
  int64_t batch_stride = 0;
};

// The libraries put the batch on an axis of the grid that ends here.
constexpr int64_t kMostBatch = 65'535;

// c [rows, columns] = a [rows, depth] b [depth, columns], `batch` times. No size is 0, and
// `batch` is at most kMostBatch.
struct Product {
  DType dtype;
  int64_t batch, rows, columns, depth;
  Matrix a, b, c;
};

// What KernelArgs::queue is on a GPU. Both calls enqueue in order, and copy what they are given.
class LaunchQueue : public Queue {
 public:
  virtual void launch(const Launch& launch) = 0;
  // By the vendor's library, at full precision. False if it is absent or does not cover this.
  virtual bool multiply(const Product& product) = 0;
};

}  // namespace oarlock::gpu
