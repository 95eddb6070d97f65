#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"
#include "backends/reference/stop_meter.h"
#include "core/strings.h"

namespace oarlock::reference {
namespace {

// Negative, zero or positive. NaN lies above every number.
template <class T>
int compare(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a) || std::isnan(b)) return int{std::isnan(a)} - int{std::isnan(b)};
  }
  return a < b ? -1 : int{b < a};
}

// Compares `count` elements of a native or string type lexicographically.
int compare_rows(DType dtype, const std::byte* a, const std::byte* b, int64_t count) {
  const auto first_difference = [&]<class T>(T) {
    for (int64_t i = 0; i < count; ++i) {
      const T x = reinterpret_cast<const T*>(a)[i];
      const T y = reinterpret_cast<const T*>(b)[i];
      int order = 0;
      if constexpr (std::is_pointer_v<T>) {
        order = text_of(x).compare(text_of(y));
      } else {
        order = compare(x, y);
      }
      if (order != 0) return order;
    }
    return 0;
  };
  if (dtype == DType::kString) return first_difference(StringRef{});
  return visit_native(dtype, first_difference);
}

// An input as rows along its last axis, converted only if its type is not native.
class Rows {
 public:
  Rows(const KernelArgs& args, size_t input)
      : dtype_(args.shapes.inputs[input].dtype),
        length_(args.shapes.inputs[input].dim(-1)),
        data_(args.in(input)) {
    if (compute_type(dtype_) == dtype_) return;
    converted_ = read_input<float>(args, input);
    dtype_ = DType::kFloat32;
    data_ = reinterpret_cast<const std::byte*>(converted_.data());
  }

  int compare(int64_t row, const Rows& other, int64_t other_row) const {
    const size_t bytes = length_ * size_of(dtype_);
    return compare_rows(dtype_, data_ + row * bytes, other.data_ + other_row * bytes, length_);
  }

 private:
  DType dtype_;
  int64_t length_;
  const std::byte* data_;
  std::vector<float> converted_;
};

// 0, 1, ..., count - 1 in the order that `before` gives. Ties keep theirs.
std::vector<int64_t> sorted_positions(StopMeter& meter, int64_t count,
                                      FunctionRef<bool(int64_t, int64_t)> before) {
  std::vector<int64_t> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  std::stable_sort(positions.begin(), positions.end(), [&](int64_t a, int64_t b) {
    meter.advance();
    return before(a, b);
  });
  return positions;
}

template <class T>
void arg_reduce(const Operation& op, const KernelArgs& args) {
  const AxisSplit split(args.shapes.inputs[0], op.attributes.integer("axis"));
  const bool largest = op.attributes.flag("largest");
  const bool last = op.attributes.flag("last");
  const std::vector<T> x = read_input<T>(args, 0);
  const auto beats = [&](T a, T b) {
    return !std::isnan(b) && (std::isnan(a) || (largest ? a > b : a < b));
  };
  for (int64_t line = 0; line < split.lines(); ++line) {
    int64_t best = 0;
    for (int64_t i = 1; i < split.length; ++i) {
      const T value = x[split.offset(line, i)];
      const T leader = x[split.offset(line, best)];
      if (last ? !beats(leader, value) : beats(value, leader)) best = i;
    }
    args.out<int64_t>()[line] = best;
  }
}

template <class T>
void top_k(const Operation& op, const KernelArgs& args) {
  const AxisSplit from(args.shapes.inputs[0], op.attributes.integer("axis"));
  const AxisSplit to(args.shapes.outputs[0], op.attributes.integer("axis"));
  const int direction = op.attributes.flag("largest") ? -1 : 1;
  const std::vector<T> x = read_input<T>(args, 0);
  std::vector<T> values(args.shapes.outputs[0].count());
  StopMeter meter(args.parallel);
  for (int64_t line = 0; line < from.lines(); ++line) {
    const std::vector<int64_t> order =
        sorted_positions(meter, from.length, [&](int64_t a, int64_t b) {
          return direction * compare(x[from.offset(line, a)], x[from.offset(line, b)]) < 0;
        });
    for (int64_t i = 0; i < to.length; ++i) {
      values[to.offset(line, i)] = x[from.offset(line, order[i])];
      args.out<int64_t>(1)[to.offset(line, i)] = order[i];
    }
  }
  write_output(args, values);
}

double log_add_exp(double a, double b) {
  if (a == b) return a + std::log(2.0);  // Equal infinities must not be subtracted.
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

template <class T>
void cumulative(const Operation& op, const KernelArgs& args) {
  const AxisSplit split(args.shapes.inputs[0], op.attributes.integer("axis"));
  const std::string& kind = op.attributes.text("kind");
  const bool exclusive = op.attributes.flag("exclusive");
  const bool reverse = op.attributes.flag("reverse");
  T identity = kind == "prod" ? 1 : 0;
  T (*combine)(T, T) = kind == "prod" ? wrapping_mul<T> : wrapping_add<T>;
  if constexpr (std::is_floating_point_v<T>) {
    if (kind == "logsumexp") {
      identity = -std::numeric_limits<T>::infinity();
      combine = log_add_exp;
    }
  }
  std::vector<T> x = read_input<T>(args, 0);
  for (int64_t line = 0; line < split.lines(); ++line) {
    T total = identity;
    for (int64_t i = 0; i < split.length; ++i) {
      T& element = x[split.offset(line, reverse ? split.length - 1 - i : i)];
      const T before = std::exchange(total, combine(total, element));
      element = exclusive ? before : total;
    }
  }
  write_output(args, x);
}

// By Gaussian elimination with partial pivoting, which overwrites the matrix.
double determinant(StopMeter& meter, double* matrix, int64_t size) {
  const auto row = [&](int64_t index) { return matrix + index * size; };
  double result = 1;
  for (int64_t k = 0; k < size; ++k) {
    meter.advance((size - k) * (size - k));
    int64_t pivot = k;
    for (int64_t i = k + 1; i < size; ++i) {
      if (compare(std::abs(row(i)[k]), std::abs(row(pivot)[k])) > 0) pivot = i;
    }
    if (pivot != k) {
      std::swap_ranges(row(k), row(k + 1), row(pivot));
      result = -result;
    }
    result *= row(k)[k];
    for (int64_t i = k + 1; i < size && row(k)[k] != 0; ++i) {
      const double factor = row(i)[k] / row(k)[k];
      for (int64_t j = k + 1; j < size; ++j) row(i)[j] -= factor * row(k)[j];
    }
  }
  return result;
}

}  // namespace

void run_arg_reduce(const Operation& op, const KernelArgs& args) {
  visit_wide(args.shapes.inputs[0].dtype, [&]<class T>(T) { arg_reduce<T>(op, args); });
}

void run_top_k(const Operation& op, const KernelArgs& args) {
  visit_wide(args.shapes.inputs[0].dtype, [&]<class T>(T) { top_k<T>(op, args); });
}

void run_cumulative(const Operation& op, const KernelArgs& args) {
  visit_wide(args.shapes.inputs[0].dtype, [&]<class T>(T) { cumulative<T>(op, args); });
}

void run_unique(const Operation& op, const KernelArgs& args) {
  const int64_t count = args.shapes.inputs[0].dim(0);
  const Rows rows(args, 0);
  StopMeter meter(args.parallel);
  const std::vector<int64_t> order = sorted_positions(
      meter, count, [&](int64_t a, int64_t b) { return rows.compare(a, rows, b) < 0; });
  std::vector<int64_t> first_equal(count);
  for (int64_t i = 0; i < count; ++i) {
    const bool repeats = i > 0 && rows.compare(order[i], rows, order[i - 1]) == 0;
    first_equal[order[i]] = repeats ? first_equal[order[i - 1]] : order[i];
  }

  // In either order, a row comes before those that repeat it.
  const bool sorted = op.attributes.flag("sorted");
  std::vector<int64_t> first(count);
  std::vector<int64_t> inverse(count);
  std::vector<int64_t> counts(count);
  int64_t distinct = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = sorted ? order[i] : i;
    inverse[row] = first_equal[row] == row ? distinct++ : inverse[first_equal[row]];
    first[inverse[row]] = first_equal[row];
    ++counts[inverse[row]];
  }
  write_output(args, first, 0);
  write_output(args, inverse, 1);
  write_output(args, counts, 2);
  *args.out<int64_t>(3) = distinct;
}

void run_lookup(const Operation&, const KernelArgs& args) {
  const Rows rows(args, 0);
  const Rows keys(args, 1);
  const int64_t key_count = args.shapes.inputs[1].dim(0);
  StopMeter meter(args.parallel);
  for (int64_t row = 0; row < args.shapes.outputs[0].count(); ++row) {
    meter.advance();
    int64_t found = key_count;
    for (int64_t low = 0, high = key_count; low < high && found == key_count;) {
      const int64_t middle = std::midpoint(low, high);
      const int order = rows.compare(row, keys, middle);
      if (order == 0) found = middle;
      if (order < 0) high = middle;
      if (order > 0) low = middle + 1;
    }
    args.out<int64_t>()[row] = found;
  }
}

void run_determinant(const Operation&, const KernelArgs& args) {
  const int64_t size = args.shapes.inputs[0].dim(-1);
  std::vector<double> x = read_input(args, 0);
  std::vector<double> y(args.shapes.outputs[0].count());
  StopMeter meter(args.parallel);
  for (size_t i = 0; i < y.size(); ++i) {
    y[i] = determinant(meter, x.data() + i * size * size, size);
  }
  write_output(args, y);
}

}  // namespace oarlock::reference
