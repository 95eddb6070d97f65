#include <algorithm>

#include "backends/cpu/gemm/block_product.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/fine_partition.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/scratch.h"
#include "program/primitives/math.h"

namespace oarlock::cpu {
namespace gemm {
namespace {

static_assert(kPanel == prim::kPanelWidth);

class MatMulKernel final : public GemmKernel {
 public:
  MatMulKernel(const KernelRequest& request, Isa isa)
      : GemmKernel(isa),
        epilogue_(request, isa),
        packed_(request.op.attributes.has("packed_columns")) {}

  std::string_view name() const override { return packed_ ? "matmul.packed" : "matmul"; }

  KernelPlan prepare(const KernelShapes& shapes) override {
    describe(shapes.inputs[0], shapes.inputs[1], shapes.outputs[0]);
    epilogue_.prepare(shapes);
    partition_ = FinePartition(size_, kernels_, shapes.threads, packed_ && a_.column_stride == 1);
    const int workers = partition_.workers();
    ScratchLayout scratch;
    epilogue_scratch_ = scratch.add<std::byte>(epilogue_.scratch_bytes(), workers);
    left_scratch_ = scratch.add<float>(
        a_.column_stride == 1 ? 0 : left_scratch_floats(partition_.block_rows(), size_.depth),
        workers);
    right_scratch_ =
        scratch.add<float>(packed_ ? 0 : right_scratch_floats(size_.depth, size_.columns), workers);
    return {scratch.bytes(), size_.flops(), workers > 1};
  }

  void run(const KernelArgs& args) override {
    epilogue_.bind(args);
    a_.data = args.in<float>(0);
    b_.data = args.in<float>(1);
    std::byte* scratch = scratch_of(args);
    for_each_tile(args.parallel, partition_.workers(), partition_.blocks(),
                  [&](int64_t index, int worker) { multiply(index, scratch, worker); });
  }

 private:
  struct BatchAxis {
    int64_t size;
    int64_t a_stride;
    int64_t b_stride;
  };

  void describe(const Layout& a, const Layout& b, const Layout& output) {
    size_ = {1, output.dim(-2), output.dim(-1), a.dim(-1)};
    a_ = {nullptr, a.stride(-2), size_.depth <= 1 ? 1 : a.stride(-1)};
    if (!packed_) b_ = {nullptr, b.stride(-2), b.stride(-1)};
    // A lone column is best read down, and otherwise as a part of each row.
    if (!packed_ && size_.columns == 1) b_.column_stride = b_.row_stride == 1 ? 0 : 1;
    batch_.clear();
    for (int axis = -3; axis >= -output.rank(); --axis) {
      const int64_t size = output.dim(axis);
      if (size == 1) continue;
      const BatchAxis next{size, broadcast_stride(a, axis),
                           packed_ ? 0 : broadcast_stride(b, axis)};
      if (batch_.empty() && next.b_stride == 0 &&
          (size_.rows == 1 || next.a_stride == size_.rows * a_.row_stride)) {
        if (size_.rows == 1) a_.row_stride = next.a_stride;
        size_.rows *= size;
      } else {
        batch_.push_back(next);
        size_.batch *= size;
      }
    }
    if (size_.depth == 0) {
      // Neither side has an element to point at.
      a_.row_stride = b_.row_stride = b_.column_stride = 0;
      for (BatchAxis& axis : batch_) axis.a_stride = axis.b_stride = 0;
    }
  }

  void multiply(int64_t index, std::byte* scratch, int worker) const {
    const Block block = partition_.block(index);
    if (block.columns == 0) return;
    Matrix a = a_.from(block.row, 0);
    Matrix b = b_;
    int64_t position = block.batch;
    for (const BatchAxis& axis : batch_) {
      a.data += position % axis.size * axis.a_stride;
      b.data += position % axis.size * axis.b_stride;
      position /= axis.size;
    }
    BlockProduct product{
        .a = {a, size_.depth},
        .c = epilogue_.target().from(block.batch * size_.rows + block.row, block.column),
        .rows = block.rows,
        .columns = block.columns,
        .epilogue = &epilogue_,
        .epilogue_scratch = epilogue_scratch_.in(scratch, worker),
        .right_scratch = right_scratch_.in(scratch, worker),
        .left_scratch = left_scratch_.in(scratch, worker)};
    if (packed_ && size_.depth > 0) {
      product.use_packed({b.data, size_.depth * kPanel}, block.column, size_.columns);
    } else {
      product.b = packed_ ? Matrix{b.data, 0, 0} : b.from(0, block.column);
    }
    multiply_block(partition_.kernels(), product);
  }

  Epilogue epilogue_;
  const bool packed_;

  ProductSize size_;
  Matrix a_;
  Matrix b_;
  SmallVector<BatchAxis, 4> batch_;  // The last axis first.
  FinePartition partition_;
  ScratchPart<std::byte> epilogue_scratch_;
  ScratchPart<float> left_scratch_;
  ScratchPart<float> right_scratch_;
};

}  // namespace
}  // namespace gemm

std::unique_ptr<Kernel> create_matmul(const KernelRequest& request, Isa isa) {
  if (!gemm::is_float32(request)) return nullptr;
  return std::make_unique<gemm::MatMulKernel>(request, isa);
}

}  // namespace oarlock::cpu
