// MatMul and ByteMatMul.
#include <algorithm>
#include <cstdlib>
#include <optional>

#include "backends/gpu/kernels/families.h"
#include "backends/gpu/kernels/lines.h"
#include "backends/gpu/kernels/product.h"
#include "program/primitives/math.h"
#include "program/primitives/quantized.h"

namespace oarlock::gpu {
namespace {

constexpr int64_t kFewRows = 4;
// Below this many multiplications a launch costs more than the work, and the library needs two.
constexpr double kLeastLibraryWork = 1 << 18;

// Empty unless the matrix is row-major or column-major, with its rows apart.
std::optional<Matrix> as_matrix(int64_t rows, int64_t columns, int64_t row_stride,
                                int64_t column_stride, int64_t batch_stride) {
  if (batch_stride < 0) return std::nullopt;
  if ((column_stride == 1 || columns == 1) && (row_stride >= columns || rows == 1)) {
    return Matrix{{}, false, rows == 1 ? columns : row_stride, batch_stride};
  }
  if ((row_stride == 1 || rows == 1) && (column_stride >= rows || columns == 1)) {
    return Matrix{{}, true, columns == 1 ? rows : column_stride, batch_stride};
  }
  return std::nullopt;
}

// The matrices of a product. Where they share b, and a's rows follow on evenly, they are one.
struct Matrices {
  Nest batch{2};
  int64_t rows = 1;
  int64_t row_stride = 0;
  int64_t depth = 0;
  int64_t depth_stride = 0;
  int64_t columns = 0;
  WeightStrides b{};
};

class MatMulKernel final : public GpuKernel {
 public:
  MatMulKernel(const KernelRequest& request, Builder& builder)
      : GpuKernel(request, builder),
        form_(request.op.is(prim::kByteMatMul)              ? Form::kBytes
              : request.op.attributes.has("packed_columns") ? Form::kPanels
                                                            : Form::kPlain),
        result_(request, builder),
        tiled_(builder,
               source_for(request, {"scalar", "tiles", "product", "product_tiles", "matmul"})),
        few_rows_(builder, source_for(request, {"scalar", "lines", "product", "matmul_rows"})) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& y = shapes.outputs[0];
    tiled_.reserve_axes(most_nest_axes(y));
    few_rows_.reserve_axes(most_nest_axes(y));
    const Matrices m = matrices_of(shapes);
    const double work = static_cast<double>(y.count()) * static_cast<double>(m.depth);
    KernelPlan plan{.flops = 2 * work};
    has_few_rows_ = m.rows <= kFewRows;
    parts_ = 1;
    library_.reset();
    if (has_few_rows_) {
      const bool is_contiguous = m.columns == 1 || std::abs(m.b[2]) < std::abs(m.b[0]);
      Lines(capabilities(), m.batch.count() * m.columns, m.depth, is_contiguous).start(few_rows_);
    } else {
      const Tiling tiling(capabilities(), m.batch.count(), m.rows, m.columns, m.depth);
      tiling.start(tiled_);
      parts_ = tiling.parts;
      if (work >= kLeastLibraryWork) library_ = for_library(m, y.dtype);
    }
    Launcher& own = has_few_rows_ ? few_rows_ : tiled_;
    own.add({m.rows, m.depth, m.row_stride, m.depth_stride}).add(m.b).add(m.batch);
    result_.add_to(own, shapes);
    const size_t partial_bytes = result_.plan_finish(shapes, parts_);
    if (parts_ > 1 || (library_ && result_.has_epilogue())) plan.scratch_bytes = partial_bytes;
    set_name(has_few_rows_ ? "matmul.few_rows" : library_ ? "matmul.library" : "matmul.tiled");
    return plan;
  }

  void run(const KernelArgs& args) override {
    if (has_few_rows_) return result_.launch(few_rows_, args);
    if (library_ && multiply_by_library(args)) return;
    set_name("matmul.tiled");
    result_.launch(tiled_, args, parts_ > 1);
    if (parts_ > 1) result_.finish(args);
  }

 private:
  enum class Form : uint8_t { kPlain, kPanels, kBytes };

  Source source_for(const KernelRequest& request, Source source) const {
    return result_.complete(source.define("ROWS", kFewRows)
                                .reads("a", value_type(request.inputs[0]))
                                .reads("b", value_type(request.inputs[1])));
  }

  int64_t batch_stride_of_b(const Layout& b, int axis) const {
    if (form_ == Form::kPanels) return 0;
    return broadcast_stride(b, form_ == Form::kBytes ? axis - 2 : axis);
  }

  Matrices matrices_of(const KernelShapes& shapes) const {
    const Layout& a = shapes.inputs[0];
    const Layout& b = shapes.inputs[1];
    const Layout& y = shapes.outputs[0];
    Nest nest(2);
    nest.add(y.dim(-2), {a.stride(-2), 0});
    for (int axis = -3; axis >= -y.rank(); --axis) {
      nest.add(y.dim(axis), {broadcast_stride(a, axis), batch_stride_of_b(b, axis)});
    }
    Matrices m{.depth = a.dim(-1), .depth_stride = a.stride(-1), .columns = y.dim(-1)};
    if (nest.rank() > 0 && nest.stride(0, 1) == 0) {
      m.rows = nest.size(0);
      m.row_stride = nest.stride(0, 0);
      nest.take(0);
    }
    m.batch = nest.rest();
    constexpr int64_t kGroup = prim::kByteGroup;
    if (form_ == Form::kPlain) m.b = plain_strides(b.stride(-2), b.stride(-1));
    if (form_ == Form::kPanels) m.b = panel_strides(m.depth);
    if (form_ == Form::kBytes) {
      m.b = {kGroup, prim::kPanelWidth * m.depth, 1, prim::kPanelWidth * kGroup};
    }
    return m;
  }

  std::optional<Product> for_library(const Matrices& m, DType dtype) const {
    if (!is_float(dtype) || form_ != Form::kPlain || m.batch.rank() > 1) return std::nullopt;
    const auto a = as_matrix(m.rows, m.depth, m.row_stride, m.depth_stride, m.batch.stride(0, 0));
    const auto b = as_matrix(m.depth, m.columns, m.b[2], m.b[0], m.batch.stride(0, 1));
    if (!a || !b) return std::nullopt;
    const Matrix c{{}, false, m.columns, m.rows * m.columns};
    return Product{dtype, m.batch.count(), m.rows, m.columns, m.depth, *a, *b, c};
  }

  bool multiply_by_library(const KernelArgs& args) {
    Product product = library_.value();
    const int64_t batch = product.batch;
    product.a.slice = args.inputs[0];
    product.b.slice = args.inputs[1];
    product.c.slice = result_.has_epilogue() ? args.scratch : args.outputs[0];
    for (int64_t first = 0; first < batch; first += kMostBatch) {
      product.batch = std::min(batch - first, kMostBatch);
      if (!static_cast<LaunchQueue*>(args.queue)->multiply(product)) {
        library_.reset();
        result_.plan_finish(args.shapes, parts_);
        return false;
      }
      for (Matrix* matrix : {&product.a, &product.b, &product.c})
        matrix->slice.offset += product.batch * matrix->batch_stride * size_of(product.dtype);
    }
    if (result_.has_epilogue()) {
      result_.plan_finish(args.shapes, 1);
      result_.finish(args);
    }
    return true;
  }

  Form form_;
  ProductResult result_;
  Launcher tiled_;
  Launcher few_rows_;
  bool has_few_rows_ = false;
  int64_t parts_ = 1;
  std::optional<Product> library_;  // Until it declines.
};

}  // namespace

std::unique_ptr<Kernel> create_matmul(const KernelRequest& request, Builder& builder) {
  return std::make_unique<MatMulKernel>(request, builder);
}

}  // namespace oarlock::gpu
