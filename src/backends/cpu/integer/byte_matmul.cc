#include "backends/cpu/integer/byte_matmul.h"

#include "backends/cpu/integer/byte_product.h"
#include "backends/cpu/integer/integer_results.h"
#include "backends/cpu/kernels.h"
#include "backends/reference/elements.h"
#include "program/primitives/integer.h"

namespace oarlock::cpu {
namespace {

using Input = prim::IntegerMatMulInput;

class ByteMatMul final : public CpuKernel {
 public:
  explicit ByteMatMul(Isa isa) : CpuKernel("byte_matmul"), product_(isa) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& y = shapes.outputs[0];
    const Layout& b = shapes.inputs[1];
    // With one right operand, the whole batch is one tall matrix.
    const bool is_one_matrix = b.count(0, b.rank() - 4) == 1;
    batch_.assign({y.shape.data(), is_one_matrix ? 0 : y.shape.size() - 2});
    size_ = {product(batch_), is_one_matrix ? y.count(0, y.rank() - 1) : y.dim(-2), y.dim(-1),
             shapes.inputs[0].dim(-1)};
    product_.prepare(size_, shapes.threads);
    const int workers = product_.partition().workers();
    return {workers * product_.scratch_bytes(), size_.flops(), workers > 1};
  }

  void run(const KernelArgs& args) override {
    const gemm::Partition& partition = product_.partition();
    gemm::for_each_tile(args.parallel, partition.workers(), partition.blocks(),
                        [&](int64_t index, int worker) {
                          multiply(args, partition.block(index),
                                   args.scratch.host() + worker * product_.scratch_bytes());
                        });
  }

 private:
  void multiply(const KernelArgs& args, const gemm::Block& block, std::byte* scratch) const {
    ByteRows a{args.in<uint8_t>(0) + block.row * size_.depth, size_.depth, size_.depth};
    BytePanels b{args.in<int8_t>(1)};
    if (!batch_.empty()) {
      Shape index = batch_;
      for (int64_t axis = std::ssize(index), rest = block.batch; axis-- > 0; rest /= batch_[axis])
        index[axis] = rest % batch_[axis];
      a.data += reference::broadcast_offset(args.shapes.inputs[0], index, 2);
      b.data += reference::broadcast_offset(args.shapes.inputs[1], index, 4);
    }
    const ByteTarget target{.sums = args.out<int32_t>() + block.batch * size_.rows * size_.columns,
                            .row_stride = size_.columns};
    product_.multiply(a, b, target, block, scratch);
  }

  ByteProduct product_;
  Shape batch_;
  gemm::ProductSize size_;
};

class IntegerMatMul final : public CpuKernel {
 public:
  IntegerMatMul(const KernelRequest& request, Isa isa)
      : CpuKernel("integer_matmul"), product_(isa), results_(request, isa) {}

  std::string_view name() const override {
    return product_.method() == "widened" ? "integer_matmul.widened"
           : product_.method() == "dot"   ? "integer_matmul.dot"
                                          : "integer_matmul";
  }

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& y = shapes.outputs[0];
    const Layout& b = shapes.inputs[Input::kRight];
    const int batch_rank = b.rank() - 4;
    size_ = {y.count(0, batch_rank), y.count(batch_rank, y.rank() - 1), y.dim(-1), shapes.dims[0]};
    right_bytes_ = b.count(batch_rank, b.rank());
    product_.prepare(size_, shapes.threads);
    results_.prepare(shapes);
    const int workers = product_.partition().workers();
    gemm::ScratchLayout scratch;
    product_scratch_ = scratch.add<std::byte>(product_.scratch_bytes(), workers);
    epilogue_scratch_ = scratch.add<std::byte>(results_.scratch_bytes(), workers);
    return {scratch.bytes(), size_.flops(), workers > 1};
  }

  void run(const KernelArgs& args) override {
    results_.bind(args);
    const ByteTarget target = results_.target();
    const gemm::Partition& partition = product_.partition();
    std::byte* scratch = args.scratch.host();
    const auto multiply = [&](int64_t index, int worker) {
      gemm::Block block = partition.block(index);
      // The left sides of a batch, and its results, are each one tall matrix.
      block.row += block.batch * size_.rows;
      BytePanels b = right_codes(args);
      b.data += block.batch * right_bytes_;
      ByteRows a = left_codes(args);
      a.data = args.in<uint8_t>(Input::kLeft) + block.row * size_.depth;
      a.row_stride = a.length = size_.depth;
      product_.multiply(a, b, target, block, product_scratch_.in(scratch, worker),
                        results_.epilogue(), epilogue_scratch_.in(scratch, worker));
    };
    gemm::for_each_tile(args.parallel, partition.workers(), partition.blocks(), multiply);
  }

 private:
  ByteProduct product_;
  IntegerResults results_;

  gemm::ProductSize size_;
  int64_t right_bytes_ = 0;  // Of each matrix.
  gemm::ScratchPart<std::byte> product_scratch_;
  gemm::ScratchPart<std::byte> epilogue_scratch_;
};

}  // namespace

std::unique_ptr<Kernel> create_byte_matmul(const KernelRequest&, Isa isa) {
  return std::make_unique<ByteMatMul>(isa);
}

std::unique_ptr<Kernel> create_integer_matmul(const KernelRequest& request, Isa isa) {
  return std::make_unique<IntegerMatMul>(request, isa);
}

}  // namespace oarlock::cpu
