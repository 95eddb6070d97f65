// A built source, with the arguments of its next launch. It belongs to one kernel object.
#pragma once

#include <vector>

#include "backends/gpu/kernels/nest.h"
#include "backends/gpu/kernels/source.h"

namespace oarlock::gpu {

class Launcher {
 public:
  Launcher(Builder& builder, Source source);

  // Makes room in the arguments for this many axes, building again if it must. An OpenCL device may
  // take only 1,024 bytes of arguments, so ask for those that are looped over, not for a rank.
  void reserve_axes(int axes);
  int axes() const { return axes_; }

  // The arguments are added in the order of the fields of the source's `Arguments`.
  Launcher& start(int64_t groups);
  // With a thread for each item. The count is the first argument.
  Launcher& start_items(int64_t items);
  Launcher& add(std::initializer_list<int64_t> values) { return add(std::span(values)); }
  Launcher& add(std::span<const int64_t> values);
  Launcher& add(const Nest& nest);

  // Enqueues nothing if there are no groups.
  void launch(const KernelArgs& args, std::span<const BufferSlice> buffers,
              const char* fault_message = nullptr);
  void launch(const KernelArgs& args, std::initializer_list<BufferSlice> buffers,
              const char* fault_message = nullptr) {
    launch(args, std::span(buffers), fault_message);
  }
  // For a source whose buffers are the kernel's inputs, and then its outputs.
  void launch_on_operands(const KernelArgs& args, const char* fault_message = nullptr);

 private:
  Builder& builder_;
  Source source_;
  int axes_ = 0;
  std::shared_ptr<const Function> function_;
  int64_t groups_ = 0;
  std::vector<int64_t> integers_;  // The first is the number of a launch's first group.
};

// For a buffer that a launch does not touch.
constexpr BufferSlice kUnused;

// As many as the bits of Launch::written.
constexpr size_t kMostBuffers = 32;
using Buffers = SmallVector<BufferSlice, kMostBuffers>;

// How many groups keep the whole device busy.
inline int64_t groups_to_fill(const Capabilities& capabilities) {
  return int64_t{4} * capabilities.compute_units;
}

// An argument that OF_BITS(type, argument) turns back into the value, rounded to the type.
int64_t bits_of(DType dtype, double value);

}  // namespace oarlock::gpu
