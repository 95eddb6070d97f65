// What a back end gives the VM: kernels, memory, and queues to run the kernels on.
#pragma once

#include <memory>
#include <string>

#include "core/memory_space.h"
#include "program/region.h"
#include "runtime/device/allocator.h"
#include "runtime/device/kernel.h"
#include "runtime/sched/event.h"

namespace oarlock {

// A kernel that is ready to run.
struct Dispatch {
  std::unique_ptr<Kernel> kernel;
  bool is_empty = false;  // It has nothing to compute for the present shapes, and must be skipped.
  std::span<const BufferSlice> inputs;
  std::span<const BufferSlice> outputs;
  KernelShapes shapes;
  KernelPlan plan;
  const Step* step = nullptr;
  const std::vector<std::string>* source_names = nullptr;

  double bytes_moved() const;
  // The error, as one of this kernel's node.
  Error blame(const Error& error) const;
};

// Kernels to run in order: a chain, or a whole region. All of it stays valid until `done`.
struct Submission {
  std::span<const Dispatch> dispatches;
  std::span<const int32_t> order;  // Indices into `dispatches`.
  StringPool& strings;
};

// Between the host and a device, in either direction.
struct Transfer {
  BufferSlice source;
  BufferSlice target;
  size_t bytes = 0;
};

// Belongs to one execution state, and holds the scratch memory of its kernels. The workers of that
// state's run may submit at the same time; such submissions do not depend on each other.
//
// No call waits for the device. `done` is completed or failed exactly once, from any thread and
// possibly before the call returns. It means that the host may go on: what the work reads of host
// memory has been read, and what it writes there has been written. The rest may still be under way.
// The queue then holds on to the buffers, and later work on this queue sees its effects. If it
// fails, the next event that has to wait for the device fails.
class Queue {
 public:
  virtual ~Queue() = default;

  // `worker` may be used only until this returns.
  virtual void submit(const Submission& submission, Worker& worker, Event& done) noexcept = 0;

  // Only for a device with a memory space. `transfers` stays valid until `done`.
  virtual void transfer(std::span<const Transfer> transfers, Event& done) noexcept;

  // Carries out `downloads`, and completes when nothing on this queue is under way any more. Every
  // run that has used a device with a memory space ends with this, whether or not it has failed.
  virtual void drain(std::span<const Transfer> downloads, Event& done) noexcept;
};

// Thread-safe.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string_view name() const = 0;
  // Never null: what it cannot do is a device error.
  virtual std::unique_ptr<Kernel> create_kernel(const KernelRequest& request) const = 0;
  virtual std::unique_ptr<Queue> create_queue(int threads) = 0;
  virtual Allocator& allocator() = 0;
  // Null if its kernels work in the host's memory.
  virtual MemorySpace* space() { return nullptr; }
};

// "node 'name': message", unless the error is not about the work of any node.
Error blame_node(const Error& error, const std::vector<std::string>& source_names, int32_t source);

}  // namespace oarlock
