// An 8-bit convolution as a product of its windows and its weights, or by Winograd's algorithm
// where that is quicker.
#include "backends/cpu/integer/conv/integer_conv.h"

#include "backends/cpu/integer/byte_product.h"
#include "backends/cpu/integer/conv/byte_windows.h"
#include "backends/cpu/integer/conv/integer_winograd.h"
#include "backends/cpu/integer/integer_results.h"
#include "backends/cpu/kernels.h"

namespace oarlock::cpu {
namespace {

class IntegerConv final : public CpuKernel {
 public:
  IntegerConv(const KernelRequest& request, Isa isa)
      : CpuKernel("integer_conv"),
        groups_(request.op.attributes.integer("groups")),
        results_(request, isa),
        windows_(request.op.attributes),
        product_(isa),
        winograd_(request.op.attributes, isa) {}

  std::string_view name() const override {
    if (is_winograd_) return "integer_conv.winograd";
    return windows_.is_pointwise() ? "integer_conv.pointwise" : "integer_conv.windows";
  }

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& y = shapes.outputs[0];
    results_.prepare(shapes);
    windows_.prepare(shapes);
    size_ = {groups_, y.count(0, y.rank() - 1), y.dim(-1) / groups_, windows_.depth()};
    gemm::ScratchLayout scratch;
    is_winograd_ = winograd_.prepare(shapes, results_.scratch_bytes(), scratch);
    if (is_winograd_) return {scratch.bytes(), size_.flops(), winograd_.workers() > 1};

    product_.prepare(size_, shapes.threads);
    const int workers = product_.partition().workers();
    windows_.reserve(scratch, product_.partition().block_rows(), workers);
    product_scratch_ = scratch.add<std::byte>(product_.scratch_bytes(), workers);
    results_scratch_ = scratch.add<std::byte>(results_.scratch_bytes(), workers);
    return {scratch.bytes(), size_.flops(), workers > 1};
  }

  void run(const KernelArgs& args) override {
    results_.bind(args);
    if (is_winograd_) return winograd_.run(args, results_);
    ByteRows image = left_codes(args);
    image.data = args.in<uint8_t>(0);
    std::byte* scratch = args.scratch.host();
    const gemm::Partition& partition = product_.partition();
    const auto multiply = [&](int64_t index, int worker) {
      const gemm::Block block = partition.block(index);
      const int64_t first_output = block.batch * size_.columns;
      BytePanels weights = right_codes(args, first_output);
      weights.data += block.batch * args.shapes.inputs[1].count(1, 5);
      product_.multiply(windows_.rows(image, block, scratch, worker), weights,
                        results_.target(first_output), block, product_scratch_.in(scratch, worker),
                        results_.epilogue(), results_scratch_.in(scratch, worker));
    };
    gemm::for_each_tile(args.parallel, partition.workers(), partition.blocks(), multiply);
  }

 private:
  const int64_t groups_;
  IntegerResults results_;
  ByteWindows windows_;
  ByteProduct product_;
  IntegerWinograd winograd_;

  bool is_winograd_ = false;
  gemm::ProductSize size_;  // A batch of groups.
  gemm::ScratchPart<std::byte> product_scratch_;
  gemm::ScratchPart<std::byte> results_scratch_;
};

}  // namespace

std::unique_ptr<Kernel> create_integer_conv(const KernelRequest& request, Isa isa) {
  if (request.op.attributes.text("weights") == "depthwise")
    return create_integer_depthwise(request, isa);
  return std::make_unique<IntegerConv>(request, isa);
}

}  // namespace oarlock::cpu
