// One operation, implemented for one device.
//
// Every execution state has its own kernel objects, so a kernel may keep what prepare() worked out
// in members, and is never called from two threads at once. Outputs and scratch belong to the
// caller and never overlap each other or an input. Addresses are aligned to their element only.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "core/buffer.h"
#include "core/layout.h"
#include "program/primitive.h"
#include "runtime/sched/parallel.h"

namespace oarlock {

class Queue;
class StringPool;

// What is known when a kernel is created. The operation outlives the kernel; the spans do not.
struct KernelRequest {
  const Operation& op;
  std::span<const DType> inputs;
  std::span<const DType> outputs;
};

// The shapes have passed the primitive's shape rule. An input may be empty, but some output is not:
// otherwise the kernel is neither prepared nor run.
struct KernelShapes {
  std::span<const Layout> inputs;
  std::span<const Layout> outputs;
  std::span<const int64_t> dims;
  int threads = 1;
};

struct KernelPlan {
  size_t scratch_bytes = 0;  // For all workers together.
  double flops = 0;          // Of the direct algorithm, for the scheduler and the profile.
  bool parallel = false;     // Whether run() will spread over the threads.
  double bytes = -1;         // Read and written, if that is not just the inputs and outputs.
};

struct BufferSlice {
  Buffer* buffer = nullptr;
  size_t offset = 0;

  // For devices whose memory the host can address.
  template <class T = std::byte>
  T* host() const {
    return reinterpret_cast<T*>(buffer->host() + offset);
  }
};

struct KernelArgs {
  const KernelShapes& shapes;  // As last prepared.
  std::span<const BufferSlice> inputs;
  std::span<const BufferSlice> outputs;
  BufferSlice scratch;  // Aligned to kBufferAlignment; its contents do not last between runs.
  Parallel& parallel;
  StringPool& strings;
  Queue* queue = nullptr;  // Set by a queue whose kernels enqueue their work on it.

  template <class T = std::byte>
  const T* in(size_t index) const {
    return inputs[index].host<const T>();
  }
  template <class T = std::byte>
  T* out(size_t index = 0) const {
    return outputs[index].host<T>();
  }
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  // The back end that implements it, and the algorithm that was last prepared: "cpu" and
  // "conv.winograd". Both have static storage.
  virtual std::string_view backend() const = 0;
  virtual std::string_view name() const = 0;

  // Called before the first run and whenever the shapes change: for a decoder, at every token. It
  // is quick, and like run() it does not allocate once it has seen shapes of the same rank.
  virtual KernelPlan prepare(const KernelShapes& shapes) = 0;

  // Does the work, or enqueues it on the device's queue. A bad value in an input is an input error;
  // the caller adds the node's name.
  virtual void run(const KernelArgs& args) = 0;
};

// Gives null for a request that it does not cover.
using KernelFactory = std::unique_ptr<Kernel> (*)(const KernelRequest&);

}  // namespace oarlock
