// Copy, Concat, Pad, Iota and FromDims.
#include <algorithm>
#include <array>

#include "backends/gpu/kernels/copier.h"
#include "backends/gpu/kernels/families.h"
#include "base/element.h"

namespace oarlock::gpu {
namespace {

class CopyKernel final : public GpuKernel {
 public:
  CopyKernel(const KernelRequest& request, Builder& builder)
      : GpuKernel(request, builder), copier_(builder, request.outputs[0]) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    copier_.reserve_for(shapes.inputs[0]);
    copier_.plan(shapes.inputs[0], shapes.outputs[0].strides);
    set_name(copier_.transposes() ? "copy.transpose" : "copy");
    return {};
  }

  void run(const KernelArgs& args) override {
    copier_.launch(args, args.inputs[0], args.outputs[0]);
  }

 private:
  Copier copier_;
};

class ConcatKernel final : public GpuKernel {
 public:
  ConcatKernel(const KernelRequest& request, Builder& builder)
      : GpuKernel(request, builder),
        copier_(builder, request.outputs[0]),
        axis_(axis_of(request)) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    copier_.reserve_for(shapes.outputs[0]);
    return {};
  }

  void run(const KernelArgs& args) override {
    const Layout& y = args.shapes.outputs[0];
    const size_t slice_bytes = y.count(axis_ + 1, y.rank()) * size_of(y.dtype);
    BufferSlice target = args.outputs[0];
    for (size_t i = 0; i < args.inputs.size(); ++i) {
      const Layout& x = args.shapes.inputs[i];
      if (x.count() == 0) continue;
      copier_.plan(x, y.strides);
      copier_.launch(args, args.inputs[i], target);
      target.offset += x.dim(axis_) * slice_bytes;
    }
  }

 private:
  Copier copier_;
  int axis_;
};

class PadKernel final : public GpuKernel {
 public:
  PadKernel(const KernelRequest& request, Builder& builder)
      : GpuKernel(request, builder),
        launcher_(builder, Source{"pad"}
                               .define("T", bits_type(request.outputs[0]))
                               .reads("x", "T")
                               .reads("fill", "T")
                               .writes("y", "T")),
        mode_(choice_of(request, "mode", {"constant", "edge", "wrap", "reflect"})) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& x = shapes.inputs[0];
    const Layout& y = shapes.outputs[0];
    SmallVector<int, 8> axes;  // Innermost first.
    for (int axis = y.rank(); axis-- > 0;) {
      if (x.dim(axis) != 1 || y.dim(axis) != 1 || shapes.dims[axis] != 0) axes.push_back(axis);
    }
    const auto rank = static_cast<int>(axes.size());
    launcher_.reserve_axes(rank);
    launcher_.start_items(y.count()).add({mode_, rank});
    for (const int axis : axes) {
      launcher_.add({y.dim(axis), shapes.dims[axis], x.dim(axis), x.stride(axis)});
    }
    for (int unused = rank; unused < launcher_.axes(); ++unused) launcher_.add({1, 0, 1, 0});
    return {};
  }

  void run(const KernelArgs& args) override { launcher_.launch_on_operands(args); }

 private:
  Launcher launcher_;
  int64_t mode_;
};

class IotaKernel final : public GpuKernel {
 public:
  IotaKernel(const KernelRequest& request, Builder& builder)
      : GpuKernel(request, builder), launcher_(builder, Source{"iota"}.writes("y", "i64")) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    launcher_.start_items(shapes.dims[0]);
    return {};
  }

  void run(const KernelArgs& args) override { launcher_.launch_on_operands(args); }

 private:
  Launcher launcher_;
};

// The elements travel as arguments, which is quicker than a transfer.
class FromDimsKernel final : public GpuKernel {
 public:
  FromDimsKernel(const KernelRequest& request, Builder& builder)
      : GpuKernel(request, builder),
        launcher_(builder, Source{"from_dims"}
                               .define("T", bits_type(request.outputs[0]))
                               .define("VALUES", kValues)
                               .writes("y", "T")) {}

  KernelPlan prepare(const KernelShapes&) override { return {}; }

  void run(const KernelArgs& args) override {
    const DType dtype = args.shapes.outputs[0].dtype;
    const std::span<const int64_t> dims = args.shapes.dims;
    for (int64_t first = 0; first < std::ssize(dims); first += kValues) {
      const int64_t count = std::min(kValues, std::ssize(dims) - first);
      std::array<int64_t, kValues> bits{};
      for (int64_t i = 0; i < count; ++i) store_int(dtype, &bits[i], dims[first + i]);
      launcher_.start_items(count).add({first}).add(bits).launch_on_operands(args);
    }
  }

 private:
  static constexpr int64_t kValues = 16;

  Launcher launcher_;
};

}  // namespace

std::unique_ptr<Kernel> create_copy(const KernelRequest& request, Builder& builder) {
  return std::make_unique<CopyKernel>(request, builder);
}
std::unique_ptr<Kernel> create_concat(const KernelRequest& request, Builder& builder) {
  return std::make_unique<ConcatKernel>(request, builder);
}
std::unique_ptr<Kernel> create_pad(const KernelRequest& request, Builder& builder) {
  return std::make_unique<PadKernel>(request, builder);
}
std::unique_ptr<Kernel> create_iota(const KernelRequest& request, Builder& builder) {
  return std::make_unique<IotaKernel>(request, builder);
}
std::unique_ptr<Kernel> create_from_dims(const KernelRequest& request, Builder& builder) {
  return std::make_unique<FromDimsKernel>(request, builder);
}

}  // namespace oarlock::gpu
