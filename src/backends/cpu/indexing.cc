// Gather, and the kernels that make indices.
#include <cstring>
#include <numeric>

#include "backends/cpu/kernels.h"
#include "backends/reference/elements.h"
#include "backends/reference/scalar_loops.h"

namespace oarlock::cpu {
namespace {

// `kBytes` is the size of a block where that is worth a loop of its own, and otherwise 0.
template <class Index, size_t kBytes>
void gather_blocks(const std::byte* from, int64_t length, size_t bytes,
                   std::span<const Index> indices, std::byte* to) {
  if constexpr (kBytes != 0) bytes = kBytes;
  for (int64_t index : indices) {
    if (index < 0 || index >= length) [[unlikely]]
      index = reference::checked_index(index, length);
    std::memcpy(to, from + index * bytes, bytes);
    to += bytes;
  }
}

template <class Index>
class GatherKernel final : public CpuKernel {
 public:
  explicit GatherKernel(int axis) : CpuKernel("gather"), axis_(axis) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& input = shapes.inputs[0];
    length_ = input.dim(axis_);
    index_count_ = shapes.inputs[1].count();
    only_checks_ = shapes.outputs[0].count() == 0;
    if (only_checks_) return {};
    block_bytes_ = input.count(axis_ + 1, input.rank()) * size_of(input.dtype);
    switch (block_bytes_) {
      // clang-format off
      case 1: gather_ = gather_blocks<Index, 1>; break;
      case 2: gather_ = gather_blocks<Index, 2>; break;
      case 4: gather_ = gather_blocks<Index, 4>; break;
      case 8: gather_ = gather_blocks<Index, 8>; break;
      default: gather_ = gather_blocks<Index, 0>;
        // clang-format on
    }
    const int64_t blocks = input.count(0, axis_) * index_count_;
    const double bytes = static_cast<double>(blocks) * static_cast<double>(block_bytes_);
    split_ =
        WorkSplit(blocks, 0.5 * static_cast<double>(blocks) + bytes * kByteCost, shapes.threads);
    KernelPlan plan = split_.plan(0);
    plan.bytes = 2 * bytes + static_cast<double>(index_count_ * sizeof(Index));
    return plan;
  }

  void run(const KernelArgs& args) override {
    if (only_checks_) {
      for (const Index index : std::span(args.in<Index>(1), index_count_))
        reference::checked_index(index, length_);
      return;
    }
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int /*worker*/) {
      for_each_line(begin, end, index_count_, [&](int64_t line, int64_t first, int64_t last) {
        gather_(args.in(0) + line * length_ * block_bytes_, length_, block_bytes_,
                {args.in<Index>(1) + first, args.in<Index>(1) + last},
                args.out() + (line * index_count_ + first) * block_bytes_);
      });
    });
  }

 private:
  int axis_;
  int64_t length_ = 0;
  int64_t index_count_ = 0;
  bool only_checks_ = false;
  size_t block_bytes_ = 0;
  decltype(&gather_blocks<Index, 0>) gather_ = nullptr;
  WorkSplit split_;
};

class IotaKernel final : public CpuKernel {
 public:
  IotaKernel() : CpuKernel("iota") {}

  KernelPlan prepare(const KernelShapes& /*shapes*/) override { return {}; }
  void run(const KernelArgs& args) override {
    std::iota(args.out<int64_t>(), args.out<int64_t>() + args.shapes.dims[0], int64_t{0});
  }
};

class FromDimsKernel final : public CpuKernel {
 public:
  explicit FromDimsKernel(DType type)
      : CpuKernel("from_dims"), cast_(reference::cast_loop(DType::kInt64, type)) {}

  KernelPlan prepare(const KernelShapes& /*shapes*/) override { return {}; }
  void run(const KernelArgs& args) override {
    const void* const dims = args.shapes.dims.data();
    cast_(&dims, args.out(), args.shapes.dims.size());
  }

 private:
  reference::ScalarLoop cast_;
};

}  // namespace

std::unique_ptr<Kernel> create_gather(const KernelRequest& request, Isa /*isa*/) {
  const auto axis = static_cast<int>(request.op.attributes.integer("axis"));
  if (request.inputs[1] == DType::kInt32) return std::make_unique<GatherKernel<int32_t>>(axis);
  return std::make_unique<GatherKernel<int64_t>>(axis);
}

std::unique_ptr<Kernel> create_iota(const KernelRequest& /*request*/, Isa /*isa*/) {
  return std::make_unique<IotaKernel>();
}

std::unique_ptr<Kernel> create_from_dims(const KernelRequest& request, Isa /*isa*/) {
  return std::make_unique<FromDimsKernel>(request.outputs[0]);
}

}  // namespace oarlock::cpu
