// A loaded kernel, and a command as the driver wants to be given it.
#pragma once

#include "backends/cuda/api.h"
#include "backends/gpu/device/commands.h"
#include "base/small_vector.h"

namespace oarlock::cuda {

struct Function final : gpu::Function {
  OwnedModule module;
  FunctionId id = nullptr;
};

// It points into the list. The driver copies the arguments during the call.
class KernelCall {
 public:
  KernelCall(const gpu::CommandList& list, const gpu::Command& command) {
    const auto add = [&](const uint64_t* value) {
      arguments_.push_back(const_cast<uint64_t*>(value));
    };
    for (const gpu::Handle& buffer : list.buffers(command)) add(&buffer);
    add(list.integers(command).data());
    add(&list.fault);
    parameters_.function = static_cast<const Function*>(command.function)->id;
    std::ranges::copy(command.groups, parameters_.grid);
    std::ranges::copy(command.threads, parameters_.block);
    parameters_.arguments = arguments_.data();
  }
  KernelCall(const KernelCall&) = delete;
  KernelCall& operator=(const KernelCall&) = delete;

  const KernelNodeParameters* parameters() const { return &parameters_; }

  void launch(StreamId stream) const {
    const KernelNodeParameters& p = parameters_;
    call(api().launch, p.function, p.grid[0], p.grid[1], p.grid[2], p.block[0], p.block[1],
         p.block[2], 0U, stream, p.arguments, nullptr);
  }

 private:
  SmallVector<void*, 34> arguments_;
  KernelNodeParameters parameters_{};
};

}  // namespace oarlock::cuda
