// What the kernels of this folder share.
#pragma once

#include <algorithm>

#include "backends/cpu/gemm/micro_kernels.h"

namespace oarlock::cpu::gemm {

class GemmKernel : public Kernel {
 public:
  std::string_view backend() const final { return "cpu"; }

 protected:
  explicit GemmKernel(Isa isa) : kernels_(micro_kernels(isa)) {}

  const MicroKernels kernels_;
};

inline bool is_float32(const KernelRequest& request) {
  const auto matches = [](DType type) { return type == DType::kFloat32; };
  return std::ranges::all_of(request.inputs, matches) &&
         std::ranges::all_of(request.outputs, matches);
}

// A kernel that asked for no scratch may be given no buffer.
inline std::byte* scratch_of(const KernelArgs& args) {
  return args.scratch.buffer ? args.scratch.host() : nullptr;
}

// The stride of a negative `axis`, or 0 if the tensor is broadcast along it.
inline int64_t broadcast_stride(const Layout& layout, int axis) {
  return -axis <= layout.rank() && layout.dim(axis) != 1 ? layout.stride(axis) : 0;
}

}  // namespace oarlock::cpu::gemm
