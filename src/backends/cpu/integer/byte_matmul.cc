#include "backends/cpu/integer/byte_matmul.h"

#include "backends/cpu/integer/byte_blocks.h"
#include "backends/cpu/kernels.h"
#include "backends/reference/elements.h"
#include "base/math.h"

namespace oarlock::cpu {
namespace {

// A block's rows of a and its panels of b stay in the second-level cache together.
constexpr int64_t kBlockRows = 96;
constexpr int64_t kBlockColumns = 64;

class ByteMatMul final : public CpuKernel {
 public:
  explicit ByteMatMul(const ByteBlockLoop& loop) : CpuKernel(loop.name), loop_(loop) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& y = shapes.outputs[0];
    const Layout& b = shapes.inputs[1];
    // With one right operand, the whole batch is one tall matrix.
    const bool is_one_matrix = b.count(0, b.rank() - 4) == 1;
    batch_.assign({y.shape.data(), is_one_matrix ? 0 : y.shape.size() - 2});
    rows_ = is_one_matrix ? y.count(0, y.rank() - 1) : y.dim(-2);
    row_blocks_ = ceil_div(rows_, kBlockRows);
    column_blocks_ = ceil_div(y.dim(-1), kBlockColumns);
    const double products =
        static_cast<double>(y.count()) * static_cast<double>(shapes.inputs[0].dim(-1));
    const auto bytes = static_cast<double>(shapes.inputs[0].bytes() + b.bytes() + y.bytes());
    split_ = {product(batch_) * row_blocks_ * column_blocks_,
              products / loop_.speed + bytes * kByteCost, shapes.threads};
    return split_.plan(2 * products);
  }

  void run(const KernelArgs& args) override {
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int) {
      for (int64_t item = begin; item < end; ++item) loop_.multiply(block_of(args, item));
    });
  }

 private:
  ByteBlock block_of(const KernelArgs& args, int64_t item) const {
    const std::span<const Layout> inputs = args.shapes.inputs;
    const int64_t depth = inputs[0].dim(-1);
    const int64_t columns = args.shapes.dims[0];
    const int64_t column = item % column_blocks_ * kBlockColumns;
    const int64_t row = item / column_blocks_ % row_blocks_ * kBlockRows;
    const int64_t matrix = item / column_blocks_ / row_blocks_;
    ByteBlock block{args.in<uint8_t>(0) + row * depth,
                    args.in<int8_t>(1) + column * depth,
                    args.out<int32_t>() + (matrix * rows_ + row) * columns + column,
                    columns,
                    depth,
                    std::min(kBlockRows, rows_ - row),
                    std::min(kBlockColumns, columns - column)};
    if (batch_.empty()) return block;
    Shape index = batch_;
    for (int64_t axis = std::ssize(index), rest = matrix; axis-- > 0; rest /= batch_[axis]) {
      index[axis] = rest % batch_[axis];
    }
    block.a += reference::broadcast_offset(inputs[0], index, 2);
    block.b += reference::broadcast_offset(inputs[1], index, 4);
    return block;
  }

  ByteBlockLoop loop_;
  Shape batch_;
  int64_t rows_ = 0;
  int64_t row_blocks_ = 0;
  int64_t column_blocks_ = 0;
  WorkSplit split_;
};

}  // namespace

std::unique_ptr<Kernel> create_byte_matmul(const KernelRequest&, Isa isa) {
  return std::make_unique<ByteMatMul>(byte_block_loop(isa));
}

}  // namespace oarlock::cpu
