#include "program/primitives/math.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"
#include "backends/reference/stop_meter.h"
#include "base/element.h"

namespace oarlock::reference {
namespace {

template <class T>
std::vector<T> unpack(const std::vector<T>& packed, int64_t rows, int64_t columns) {
  std::vector<T> matrix(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) {
    matrix[i] = packed[packed_offset(rows, i / columns, i % columns)];
  }
  return matrix;
}

template <class T>
void matmul(const Operation& op, const KernelArgs& args) {
  const Layout& result = args.shapes.outputs[0];
  const int64_t rows = result.dim(-2);
  const int64_t columns = result.dim(-1);
  const int64_t depth = args.shapes.inputs[0].dim(-1);
  const bool is_packed = op.attributes.has("packed_columns");
  const std::vector<T> a = read_input<T>(args, 0);
  std::vector<T> b = read_input<T>(args, 1);
  if (is_packed) b = unpack(b, depth, columns);

  std::vector<T> y(result.count());
  T* sums = y.data();
  Shape batch(result.rank() - 2);
  do {
    const int64_t left = broadcast_offset(args.shapes.inputs[0], batch, 2);
    const int64_t right = is_packed ? 0 : broadcast_offset(args.shapes.inputs[1], batch, 2);
    for (int64_t m = 0; m < rows; ++m, sums += columns) {
      args.parallel.check_stop();
      for (int64_t k = 0; k < depth; ++k) {
        const T factor = a[left + m * depth + k];
        const T* row = &b[right + k * columns];
        for (int64_t n = 0; n < columns; ++n) {
          sums[n] = wrapping_add(sums[n], wrapping_mul(factor, row[n]));
        }
      }
    }
  } while (next_index(batch, {result.shape.data(), batch.size()}));
  write_output(args, y);
}

// The end of the range of `type`, infinity included.
template <class T>
T range_end(DType type, bool upper) {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_floating_point_v<T>)
    return upper ? Limits::infinity() : -Limits::infinity();
  if (size_of(type) == sizeof(T)) return upper ? Limits::max() : Limits::min();
  return static_cast<T>(upper ? max_finite(type) : lowest_finite(type));
}

template <class T>
void reduce(const Operation& op, const KernelArgs& args) {
  const Layout& input = args.shapes.inputs[0];
  const Layout& result = args.shapes.outputs[0];
  const std::string& kind = op.attributes.text("kind");
  T identity = 0;
  T (*combine)(T, T) = wrapping_add<T>;
  if (kind == "prod") {
    identity = 1;
    combine = wrapping_mul<T>;
  } else if (kind == "min") {
    identity = range_end<T>(input.dtype, true);
    combine = [](T a, T b) { return a < b || std::isnan(a) ? a : b; };
  } else if (kind == "max") {
    identity = range_end<T>(input.dtype, false);
    combine = [](T a, T b) { return a > b || std::isnan(a) ? a : b; };
  }

  std::vector<T> y(result.count(), identity);
  Shape index(input.rank());
  for (const T x : read_input<T>(args, 0)) {
    T& total = y[broadcast_offset(result, index)];
    total = combine(total, x);
    next_index(index, input.shape);
  }
  const int64_t term_count = input.count() / result.count();
  const auto terms = static_cast<T>(term_count);
  if (kind == "mean" && (terms > 0 || is_float(input.dtype))) {
    for (T& total : y) total /= terms;
  }
  write_output(args, y);
}

void softmax(std::vector<double>& row, bool logarithm) {
  double top = -std::numeric_limits<double>::infinity();
  for (const double x : row) top = std::max(top, x);
  // The sum less 1, since adding a maximum's term would round the smallest ones away.
  auto excess = static_cast<double>(std::ranges::count(row, top) - 1);
  for (const double x : row) excess += x - top == 0 ? 0 : std::exp(x - top);
  for (double& x : row) {
    x = logarithm ? x - top - std::log1p(excess) : std::exp(x - top) / (excess + 1);
  }
}

// Replaces each line of input 0 along the axis by what `change` makes of it.
void transform_lines(const Operation& op, const KernelArgs& args,
                     FunctionRef<void(std::vector<double>&)> change) {
  const AxisSplit split(args.shapes.inputs[0], op.attributes.integer("axis"));
  std::vector<double> x = read_input(args, 0);
  std::vector<double> values(split.length);
  StopMeter meter(args.parallel);
  for (int64_t line = 0; line < split.lines(); ++line) {
    meter.advance(split.length);
    for (int64_t i = 0; i < split.length; ++i) values[i] = x[split.offset(line, i)];
    change(values);
    for (int64_t i = 0; i < split.length; ++i) x[split.offset(line, i)] = values[i];
  }
  write_output(args, x);
}

}  // namespace

int64_t packed_offset(int64_t rows, int64_t row, int64_t column) {
  using prim::kPanelWidth;
  return (column / kPanelWidth * rows + row) * kPanelWidth + column % kPanelWidth;
}

void run_matmul(const Operation& op, const KernelArgs& args) {
  visit_wide(args.shapes.outputs[0].dtype, [&]<class T>(T) { matmul<T>(op, args); });
  apply_epilogue(op, args, 2);
}

void run_reduce(const Operation& op, const KernelArgs& args) {
  visit_wide(args.shapes.outputs[0].dtype, [&]<class T>(T) { reduce<T>(op, args); });
}

void run_softmax(const Operation& op, const KernelArgs& args) {
  const bool logarithm = op.attributes.flag("log");
  transform_lines(op, args, [&](std::vector<double>& row) { softmax(row, logarithm); });
}

void run_norm(const Operation& op, const KernelArgs& args) {
  const double epsilon = op.attributes.number("epsilon");
  const bool center = op.attributes.flag("center");
  const auto scale = args.inputs.size() > 1 ? read_input(args, 1) : std::vector<double>();
  const auto bias = args.inputs.size() > 2 ? read_input(args, 2) : std::vector<double>();
  transform_lines(op, args, [&](std::vector<double>& row) {
    const auto length = static_cast<double>(row.size());
    double sum = 0;
    for (const double x : row) sum += x;
    const double mean = center ? sum / length : 0;
    double squares = 0;
    for (const double x : row) squares += (x - mean) * (x - mean);
    const double deviation = std::sqrt(squares / length + epsilon);
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = (row[i] - mean) / deviation;
      if (!scale.empty()) row[i] *= scale[i];
      if (!bias.empty()) row[i] += bias[i];
    }
  });
}

void run_attention(const Operation& op, const KernelArgs& args) {
  const std::span<const Layout> in = args.shapes.inputs;
  const Layout& result = args.shapes.outputs[0];
  const double scale = op.attributes.number("scale");
  const bool zero_nan_rows = op.attributes.flag("zero_nan_rows");
  const std::vector<double> q = read_input(args, 0);
  const std::vector<double> k = read_input(args, 1);
  const std::vector<double> v = read_input(args, 2);
  const auto mask = in.size() > 3 ? read_input(args, 3) : std::vector<double>();
  const auto visible = in.size() > 4 ? read_input(args, 4) : std::vector<double>();
  if (in[1].dim(1) == 0) fail(ErrorKind::kInput, "attention needs at least one key head");
  const int64_t sharing = in[0].dim(1) / in[1].dim(1);

  std::vector<double> y(result.count());
  std::vector<double> weights(in[1].dim(2));
  Shape index(3);
  do {
    args.parallel.check_stop();
    const int64_t batch = index[0];
    const int64_t query = index[1];
    const int64_t head = index[2];
    const int64_t query_row = broadcast_offset(in[0], {batch, head, query}, 1);
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      const int64_t key_row = broadcast_offset(in[1], {batch, head / sharing, key}, 1);
      double score = 0;
      for (int64_t d = 0; d < in[0].dim(3); ++d) score += q[query_row + d] * k[key_row + d];
      const auto place = [&](const Layout& layout) {
        return broadcast_offset(layout,
                                {layout.rank() == 4 ? batch % layout.dim(0) : 0, head, query, key});
      };
      weights[key] = visible.empty() || visible[place(in[4])] != 0 ? scale * score : 0;
      if (!mask.empty()) weights[key] += mask[place(in[3])];
    }
    softmax(weights, false);
    double* sums = &y[broadcast_offset(result, index, 1)];
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      const double weight = zero_nan_rows && std::isnan(weights[key]) ? 0 : weights[key];
      const double* values = &v[broadcast_offset(in[2], {batch, head / sharing, key}, 1)];
      for (int64_t e = 0; e < result.dim(3); ++e) sums[e] += weight * values[e];
    }
  } while (next_index(index, {result.shape.data(), 3}));
  write_output(args, y);
}

}  // namespace oarlock::reference
