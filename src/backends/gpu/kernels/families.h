// The factories behind the table in kernels.cc, and what their kernels share.
#pragma once

#include <algorithm>

#include "backends/gpu/kernels/launcher.h"

namespace oarlock::gpu {

class GpuKernel : public Kernel {
 public:
  std::string_view backend() const final { return backend_name(capabilities_.dialect); }
  std::string_view name() const final { return name_; }

 protected:
  GpuKernel(const KernelRequest& request, const Builder& builder)
      : capabilities_(builder.capabilities()), name_(request.op.primitive->name) {}

  const Capabilities& capabilities() const { return capabilities_; }
  void set_name(std::string_view name) { name_ = name; }

 private:
  const Capabilities& capabilities_;
  std::string_view name_;
};

// One operation for each element.
inline KernelPlan plan_for(const Layout& layout) {
  return {.flops = static_cast<double>(layout.count())};
}

// A dense tensor seen as [outer, length, inner] around one axis.
struct AroundAxis {
  AroundAxis(const Layout& layout, int axis)
      : outer(layout.count(0, axis)),
        length(layout.dim(axis)),
        inner(layout.count(axis + 1, layout.rank())) {}

  int64_t lines() const { return outer * inner; }

  int64_t outer, length, inner;
};

inline int axis_of(const KernelRequest& request) {
  return static_cast<int>(request.op.attributes.integer("axis"));
}

// The position of a text attribute among the choices, which the source's enum lists in that order.
inline int64_t choice_of(const KernelRequest& request, std::string_view attribute,
                         std::initializer_list<std::string_view> choices) {
  const auto* found = std::ranges::find(choices, request.op.attributes.text(attribute));
  OARLOCK_ASSERT(found != choices.end());
  return found - choices.begin();
}

constexpr size_t kMostSpatialAxes = 3;

using Factory = std::unique_ptr<Kernel>(const KernelRequest&, Builder&);

Factory create_map;
Factory create_copy, create_concat, create_pad, create_iota, create_from_dims;
Factory create_gather, create_gather_elements, create_scatter_elements, create_flat_index;
Factory create_check_range, create_resample, create_top_k;
Factory create_reduce, create_arg_reduce, create_softmax, create_norm, create_cumulative;
Factory create_matmul, create_narrow_matmul, create_attention;
Factory create_conv, create_pool, create_overlap_add;

}  // namespace oarlock::gpu
