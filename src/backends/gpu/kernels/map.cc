#include <algorithm>
#include <utility>

#include "backends/gpu/kernels/families.h"
#include "backends/gpu/kernels/scalar_printer.h"

namespace oarlock::gpu {
namespace {

class MapKernel final : public GpuKernel {
 public:
  MapKernel(const KernelRequest& request, Builder& builder, Source source,
            std::vector<int64_t> constants)
      : GpuKernel(request, builder),
        launcher_(builder, std::move(source)),
        constants_(std::move(constants)),
        may_fail_(request.op.attributes.program("program").may_fail()) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& y = shapes.outputs[0];
    Nest nest(std::max<size_t>(shapes.inputs.size(), 1));
    for (int axis = -1; axis >= -y.rank(); --axis) {
      nest.add(y.dim(axis), [&](size_t i) { return broadcast_stride(shapes.inputs[i], axis); });
    }
    launcher_.reserve_axes(nest.rank());
    launcher_.start_items(y.count()).add(nest).add(constants_);
    return plan_for(y);
  }

  void run(const KernelArgs& args) override {
    launcher_.launch_on_operands(args, may_fail_ ? kDivisionByZero : nullptr);
  }

 private:
  Launcher launcher_;
  std::vector<int64_t> constants_;
  bool may_fail_;
};

}  // namespace

std::unique_ptr<Kernel> create_map(const KernelRequest& request, Builder& builder) {
  Source source{"scalar", "map"};
  std::vector<std::string> inputs;
  for (const DType dtype : request.inputs) {
    source.reads(fmt::format("x{}", inputs.size()), value_type(dtype));
    inputs.push_back(fmt::format("x{0}[at[{0}]]", inputs.size()));
  }
  const PrintedProgram program = print(request.op.attributes.program("program"), inputs);
  source.writes("y", value_type(request.outputs[0]))
      .define("INPUTS", std::max<int64_t>(std::ssize(inputs), 1))
      .define("CONSTANTS", std::ssize(program.constants))
      .define("PROGRAM", program.statements);
  return std::make_unique<MapKernel>(request, builder, std::move(source), program.constants);
}

}  // namespace oarlock::gpu
