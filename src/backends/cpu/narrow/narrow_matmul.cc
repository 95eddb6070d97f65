// A few rows, or any number of rounded ones, meet the weights as those are widened in registers.
// For more, a chunk of the weights is widened into the cache, and multiplied as any other.
#include "backends/cpu/narrow/narrow_matmul.h"

#include <algorithm>

#include "backends/cpu/gemm/block_product.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/gemm/scratch.h"
#include "backends/cpu/narrow/narrow_loops.h"

namespace oarlock::cpu {
namespace gemm {
namespace {

constexpr int64_t kMostFewRows = 8;
// A share of the weights is at most this long, and is cut no finer than the threads need: each of
// its streams takes a while to get going.
constexpr int64_t kShareBytes = int64_t{1} << 20;

class NarrowMatMulKernel final : public GemmKernel {
 public:
  NarrowMatMulKernel(const KernelRequest& request, Isa isa)
      : GemmKernel(isa),
        epilogue_(request, isa),
        format_(prim::NarrowFormat::of(request.op.attributes)),
        rounds_(request.op.attributes.flag("may_round")),
        loops_(narrow_loops(format_, rounds_, isa)),
        b_{.block = format_.block,
           .record_bytes = format_.record_bytes(),
           .zero_points_offset = format_.zero_points_offset(),
           .codes_offset = format_.codes_offset(),
           .scale = format_.scale,
           .zero_point = format_.zero_point} {}

  std::string_view name() const override {
    return rounds_   ? "narrow_matmul.integer"
           : widens_ ? "narrow_matmul.widened"
                     : "narrow_matmul.few_rows";
  }

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& a = shapes.inputs[0];
    size_ = {1, a.count(0, a.rank() - 1), shapes.outputs[0].dim(-1), a.dim(-1)};
    b_.blocks = shapes.inputs[1].dim(1);
    widens_ = !rounds_ && !has_few_rows();
    epilogue_.prepare(shapes);

    const int64_t filled = b_.blocks * b_.block;
    const bool arranges = loops_.arrange && !widens_;
    left_.row_bytes = filled * (rounds_ ? 1 : int64_t{sizeof(float)});
    left_.row_spans = arranges ? filled / span_for(b_.block) : 0;
    divide(shapes.threads);

    ScratchLayout scratch;
    epilogue_scratch_ = scratch.add<std::byte>(epilogue_.scratch_bytes(), workers_);
    elements_ = scratch.add<std::byte>(arranges ? size_.rows * left_.row_bytes : 0);
    spans_ = scratch.add<SpanSummary>(size_.rows * left_.row_spans);
    chunk_ = scratch.add<float>(widens_ ? slice_depth() * chunk_columns() : 0, workers_);
    return {scratch.bytes(), size_.flops(), workers_ > 1};
  }

  void run(const KernelArgs& args) override {
    epilogue_.bind(args);
    a_ = {args.in<float>(0), size_.depth};
    b_.data = args.in(1);
    std::byte* scratch = scratch_of(args);
    left_.elements = args.in(0);
    if (left_.row_spans > 0) arrange(args.parallel, scratch);
    for_each_tile(args.parallel, workers_, tiles_, [&](int64_t tile, int worker) {
      const Block block = block_of(tile);
      if (widens_) return multiply_widened(block, scratch, worker);
      const Target c = epilogue_.target().from(block.row, block.column);
      loops_.multiply(left_.from(block.row), b_.from(block.column), c, block.rows, block.columns);
      epilogue_.run_rest(c, block.rows, block.columns, epilogue_scratch_.in(scratch, worker));
    });
  }

 private:
  bool has_few_rows() const { return size_.rows <= kMostFewRows; }
  int64_t panels() const { return ceil_div(size_.columns, kPanel); }

  // What is widened at a time.
  int64_t slice_depth() const {
    return round_up(ceil_div(size_.depth, ceil_div(size_.depth, kernels_.blocking.depth)), kPanel);
  }
  int64_t chunk_columns() const {
    const int64_t unit = kernels_.tile_columns;
    return std::max<int64_t>(kernels_.blocking.chunk_floats / (slice_depth() * unit), 1) * unit;
  }

  void divide(int threads) {
    if (has_few_rows()) {
      const int64_t bytes = panels() * b_.panel_bytes();
      workers_ = workers_for(static_cast<double>(bytes * size_.rows), threads);
      tiles_ = std::min(round_up(ceil_div(bytes, kShareBytes), workers_), panels());
    } else {
      // Rounded rows are not cut along the depth, so they have to fit in the cache whole.
      const int64_t fitting = kernels_.blocking.left_floats * int64_t{sizeof(float)} / size_.depth;
      partition_ = Partition(
          size_, kernels_, threads,
          std::min(rounds_ ? std::max<int64_t>(fitting, 32) : kInt64Max, Partition::kMostRows));
      workers_ = partition_.workers();
      tiles_ = partition_.blocks();
    }
  }

  Block block_of(int64_t tile) const {
    if (!has_few_rows()) return partition_.block(tile);
    const int64_t begin = tile * panels() / tiles_ * kPanel;
    const int64_t end = std::min((tile + 1) * panels() / tiles_ * kPanel, size_.columns);
    return {0, 0, size_.rows, begin, end - begin};
  }

  void arrange(Parallel& parallel, std::byte* scratch) {
    std::byte* elements = elements_.in(scratch);
    SpanSummary* spans = spans_.in(scratch);
    left_.elements = elements;
    left_.spans = spans;
    for_each_tile(parallel, has_few_rows() ? 1 : workers_, size_.rows, [&](int64_t row, int) {
      loops_.arrange(a_.from(row, 0).data, size_.depth, b_.block, elements + row * left_.row_bytes,
                     spans + row * left_.row_spans);
    });
  }

  void multiply_widened(const Block& block, std::byte* scratch, int worker) const {
    const int64_t slice = slice_depth();
    const int64_t chunk = chunk_columns();
    float* widened = chunk_.in(scratch, worker);
    for (int64_t start = 0; start < size_.depth; start += slice) {
      const int64_t depth = std::min(slice, size_.depth - start);
      const bool is_last = start + depth == size_.depth;
      for (int64_t column = 0; column < block.columns; column += chunk) {
        const int64_t columns = std::min(chunk, block.columns - column);
        for (int64_t i = 0; i < columns; i += kPanel) {
          loops_.widen(b_.from(block.column + column + i), start,
                       format_.is_quantized() ? round_up(depth, kPanel) : depth,
                       widened + i * slice);
        }
        Target c = epilogue_.target().from(block.row, block.column + column);
        c.accumulate = start > 0;
        if (!is_last) c.finish = nullptr;
        multiply_block(kernels_, {.a = {a_.from(block.row, start), depth},
                                  .packed = {widened, slice * kPanel},
                                  .c = c,
                                  .rows = block.rows,
                                  .columns = columns,
                                  .epilogue = is_last ? &epilogue_ : nullptr,
                                  .epilogue_scratch = epilogue_scratch_.in(scratch, worker)});
      }
    }
  }

  Epilogue epilogue_;
  const prim::NarrowFormat format_;
  const bool rounds_;
  const NarrowLoops loops_;

  NarrowPanels b_;
  Matrix a_;
  ArrangedRows left_;
  ProductSize size_;
  bool widens_ = false;
  Partition partition_;  // Unless there are few rows.
  int workers_ = 1;
  int64_t tiles_ = 1;
  ScratchPart<std::byte> epilogue_scratch_;
  ScratchPart<std::byte> elements_;
  ScratchPart<SpanSummary> spans_;
  ScratchPart<float> chunk_;
};

}  // namespace
}  // namespace gemm

std::unique_ptr<Kernel> create_narrow_matmul(const KernelRequest& request, Isa isa) {
  return std::make_unique<gemm::NarrowMatMulKernel>(request, isa);
}

}  // namespace oarlock::cpu
