// The float32 kernels of the sampling and signal primitives. Each gives null for other types.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

std::unique_ptr<Kernel> create_resample(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_sample(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_box_pool(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_recurrent(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_linear_attention(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_fourier(const KernelRequest& request, Isa isa);

template <class LayerKernel>
std::unique_ptr<Kernel> create_for_float32(const KernelRequest& request, Isa isa) {
  if (request.inputs[0] != DType::kFloat32) return nullptr;
  return std::make_unique<LayerKernel>(request.op, isa);
}

}  // namespace oarlock::cpu
