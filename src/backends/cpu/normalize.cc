// Softmax and Norm, of a tensor seen as [outer, length, inner], along the middle axis.
#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/copy_loops.h"
#include "backends/cpu/simd/normalize_loops.h"
#include "base/math.h"

namespace oarlock::cpu {
namespace {

// Where there is an inner axis, it is cut into strips this wide.
constexpr int64_t kStripWidth = 64;

struct Lines {
  Lines() = default;
  Lines(const Layout& layout, int axis)
      : outer(layout.count(0, axis)),
        length(layout.dim(axis)),
        inner(layout.count(axis + 1, layout.rank())),
        strips(ceil_div(inner, kStripWidth)) {}

  double elements() const { return static_cast<double>(outer * length * inner); }
  int64_t columns(int64_t first_strip, int64_t last_strip) const {
    return std::min(last_strip * kStripWidth, inner) - first_strip * kStripWidth;
  }

  int64_t outer = 0;
  int64_t length = 0;
  int64_t inner = 0;
  int64_t strips = 0;
};

class SoftmaxKernel final : public CpuKernel {
 public:
  SoftmaxKernel(const Attributes& attributes, Isa isa)
      : CpuKernel("softmax"),
        loops_(normalize_loops(isa)),
        copy_(copy_loop(sizeof(float), isa)),
        axis_(static_cast<int>(attributes.integer("axis"))),
        logarithm_(attributes.flag("log")) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    lines_ = Lines(shapes.inputs[0], axis_);
    const int64_t items = lines_.outer * lines_.strips;
    split_ =
        WorkSplit(items, lines_.elements() * 0.25 + 5 * static_cast<double>(items), shapes.threads);
    return split_.plan(5 * lines_.elements());
  }

  void run(const KernelArgs& args) override {
    const float* x = args.in<float>(0);
    float* y = args.out<float>();
    const int64_t length = lines_.length;
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int /*worker*/) {
      if (lines_.inner == 1 && length <= kShortRow && lines_.outer >= kShortRow) {
        return transposed(x + begin * length, end - begin, y + begin * length);
      }
      if (lines_.inner == 1) {
        return loops_.softmax_rows(x + begin * length, {end - begin, length, length}, logarithm_,
                                   y + begin * length);
      }
      for_each_line(begin, end, lines_.strips, [&](int64_t plane, int64_t first, int64_t last) {
        const int64_t at = plane * length * lines_.inner + first * kStripWidth;
        loops_.softmax_columns(x + at, {length, lines_.columns(first, last), lines_.inner},
                               logarithm_, y + at);
      });
    });
  }

 private:
  static constexpr int64_t kShortRow = 8;

  // Short rows would leave most lanes idle, so they are turned into columns and back.
  void transposed(const float* x, int64_t rows, float* y) const {
    const int64_t length = lines_.length;
    alignas(64) float before[kShortRow * kStripWidth];
    alignas(64) float after[kShortRow * kStripWidth];
    for (int64_t row = 0; row < rows; row += kStripWidth) {
      const int64_t count = std::min(kStripWidth, rows - row);
      copy_(length, count, {x + row * length, 1, length}, before, kStripWidth);
      loops_.softmax_columns(before, {length, count, kStripWidth}, logarithm_, after);
      copy_(count, length, {after, 1, kStripWidth}, y + row * length, length);
    }
  }

  const NormalizeLoops& loops_;
  CopyLoop copy_;
  int axis_;
  bool logarithm_;
  Lines lines_;
  WorkSplit split_;
};

// With an inner axis, the middle one may be far too long for any cache. So chunks of it are
// measured apart and the measurements merged, which reads the input twice, in memory order.
class NormKernel final : public CpuKernel {
 public:
  NormKernel(const Attributes& attributes, Isa isa)
      : CpuKernel("norm"),
        loops_(normalize_loops(isa)),
        axis_(static_cast<int>(attributes.integer("axis"))),
        parameters_{attributes.number("epsilon"), attributes.flag("center"), nullptr, nullptr} {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    lines_ = Lines(shapes.inputs[0], axis_);
    const double flops = 6 * lines_.elements();
    if (lines_.inner == 1) {
      split_ =
          WorkSplit(lines_.outer, lines_.elements() * 0.12 + 10 * static_cast<double>(lines_.outer),
                    shapes.threads);
      return split_.plan(flops);
    }
    chunks_ = ceil_div(lines_.length, kChunkRows);
    split_ =
        WorkSplit(lines_.outer * chunks_ * lines_.strips, lines_.elements() * 0.08, shapes.threads);
    const int64_t measurements = lines_.outer * chunks_ * lines_.inner;
    merge_split_ = WorkSplit(lines_.outer * lines_.inner, 2 * static_cast<double>(measurements),
                             shapes.threads);
    return {3 * measurements * sizeof(float), flops,
            split_.workers() > 1 || merge_split_.workers() > 1};
  }

  void run(const KernelArgs& args) override {
    parameters_.scale = args.inputs.size() > 1 ? args.in<float>(1) : nullptr;
    parameters_.bias = args.inputs.size() > 2 ? args.in<float>(2) : nullptr;
    if (lines_.inner > 1) return run_columns(args);
    const int64_t length = lines_.length;
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int /*worker*/) {
      loops_.norm_rows(args.in<float>(0) + begin * length, {end - begin, length, length},
                       parameters_, args.out<float>() + begin * length);
    });
  }

 private:
  static constexpr int64_t kChunkRows = 128;

  struct Block {
    int64_t plane;
    int64_t chunk;
    int64_t column;
    int64_t offset;
    Extent extent;
  };

  int64_t rows_of(int64_t chunk) const {
    return std::min(kChunkRows, lines_.length - chunk * kChunkRows);
  }

  ColumnTable table_at(const KernelArgs& args, int64_t plane, int64_t chunk, int64_t column) const {
    float* start =
        args.scratch.host<float>() + (plane * chunks_ + chunk) * 3 * lines_.inner + column;
    return {start, start + lines_.inner, start + 2 * lines_.inner};
  }

  void for_each_block(Parallel& parallel, FunctionRef<void(const Block&)> visit) const {
    split_.run(parallel, [&](int64_t begin, int64_t end, int /*worker*/) {
      for_each_line(begin, end, lines_.strips, [&](int64_t line, int64_t first, int64_t last) {
        const int64_t plane = line / chunks_;
        const int64_t chunk = line % chunks_;
        const int64_t column = first * kStripWidth;
        visit({plane,
               chunk,
               column,
               (plane * lines_.length + chunk * kChunkRows) * lines_.inner + column,
               {rows_of(chunk), lines_.columns(first, last), lines_.inner}});
      });
    });
  }

  // Leaves the columns' Standardizers in the table of the first chunk.
  void merge_chunks(const KernelArgs& args, int64_t plane, int64_t column, int64_t count) const {
    const ColumnTable result = table_at(args, plane, 0, column);
    double sums[kStripWidth] = {};
    double squares[kStripWidth] = {};
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      const ColumnTable part = table_at(args, plane, chunk, column);
      const auto rows = static_cast<double>(rows_of(chunk));
      for (int64_t c = 0; c < count; ++c) {
        const double gap = double{part.pivots[c]} - result.pivots[c];
        const double sum = part.first[c] + rows * gap;
        sums[c] += sum;
        squares[c] += part.second[c] + gap * (part.first[c] + sum);
      }
    }
    const double share = 1 / static_cast<double>(lines_.length);
    const float* x = args.in<float>(0) + plane * lines_.length * lines_.inner + column;
    for (int64_t c = 0; c < count; ++c) {
      const double shift = sums[c] * share;
      const Standardizer line =
          standardizer(result.pivots[c] + shift, squares[c] * share - shift * shift, parameters_,
                       x + c, lines_.length, lines_.inner);
      result.pivots[c] = line.pivot;
      result.first[c] = line.factor;
      result.second[c] = line.offset;
    }
  }

  void run_columns(const KernelArgs& args) const {
    for_each_block(args.parallel, [&](const Block& block) {
      loops_.measure_columns(args.in<float>(0) + block.offset, block.extent, parameters_.center,
                             table_at(args, block.plane, block.chunk, block.column));
    });
    merge_split_.run(args.parallel, [&](int64_t begin, int64_t end, int /*worker*/) {
      for_each_line(begin, end, lines_.inner, [&](int64_t plane, int64_t first, int64_t last) {
        for (; first < last; first += kStripWidth)
          merge_chunks(args, plane, first, std::min(kStripWidth, last - first));
      });
    });
    for_each_block(args.parallel, [&](const Block& block) {
      NormParameters parameters = parameters_;
      if (parameters.scale) parameters.scale += block.chunk * kChunkRows;
      if (parameters.bias) parameters.bias += block.chunk * kChunkRows;
      loops_.norm_columns(args.in<float>(0) + block.offset, block.extent,
                          table_at(args, block.plane, 0, block.column), parameters,
                          args.out<float>() + block.offset);
    });
  }

  const NormalizeLoops& loops_;
  int axis_;
  NormParameters parameters_;
  Lines lines_;
  int64_t chunks_ = 0;
  WorkSplit split_;
  WorkSplit merge_split_;
};

}  // namespace

std::unique_ptr<Kernel> create_softmax(const KernelRequest& request, Isa isa) {
  if (request.inputs[0] != DType::kFloat32) return nullptr;
  return std::make_unique<SoftmaxKernel>(request.op.attributes, isa);
}

std::unique_ptr<Kernel> create_norm(const KernelRequest& request, Isa isa) {
  if (request.inputs[0] != DType::kFloat32) return nullptr;
  return std::make_unique<NormKernel>(request.op.attributes, isa);
}

}  // namespace oarlock::cpu
