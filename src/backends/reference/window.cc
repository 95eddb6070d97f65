#include "program/primitives/window.h"

#include <algorithm>
#include <cmath>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"
#include "base/element.h"

namespace oarlock::reference {
namespace {

// Where the taps of the windows fall in an image [N, S..., C].
class Windows {
 public:
  static constexpr int64_t kOutside = -1;

  Windows(const Operation& op, const KernelArgs& args, const Layout& image)
      : kernel_(op.attributes.ints("kernel")),
        strides_(op.attributes.ints("strides")),
        dilations_(op.attributes.ints("dilations")),
        pads_(args.shapes.dims),
        image_(image) {}

  const Ints& kernel() const { return kernel_; }

  // `window` is an index [n, o...]. Gives the offset of the pixel's first channel, or kOutside.
  int64_t locate(const Shape& window, const Shape& tap) const {
    int64_t offset = window[0] * image_.strides[0];
    for (size_t axis = 0; axis < kernel_.size(); ++axis) {
      const int64_t at = position(window, tap, axis);
      if (at < 0 || at >= image_.shape[axis + 1]) return kOutside;
      offset += at * image_.strides[axis + 1];
    }
    return offset;
  }

  bool overhangs_padding(const Shape& window, const Shape& tap) const {
    for (size_t axis = 0; axis < kernel_.size(); ++axis) {
      const int64_t end = image_.shape[axis + 1] + pads_[kernel_.size() + axis];
      if (position(window, tap, axis) >= end) return true;
    }
    return false;
  }

 private:
  int64_t position(const Shape& window, const Shape& tap, size_t axis) const {
    return window[axis + 1] * strides_[axis] + tap[axis] * dilations_[axis] - pads_[axis];
  }

  const Ints& kernel_;
  const Ints& strides_;
  const Ints& dilations_;
  std::span<const int64_t> pads_;
  const Layout& image_;
};

// The weights as [taps, C / groups, O].
template <class T>
std::vector<T> plain_weights(const Operation& op, const KernelArgs& args) {
  const std::string& form = op.attributes.text("weights");
  std::vector<T> stored = read_input<T>(args, 1);
  if (form == "plain") return stored;
  const Layout& layout = args.shapes.inputs[1];
  const int64_t rows = layout.dim(-2);
  const int64_t outputs = op.attributes.integer("channels");
  const int64_t columns = form == "panels" ? outputs / op.attributes.integer("groups") : outputs;
  const auto element = [&](int64_t matrix, int64_t row, int64_t column) {
    return stored[matrix * layout.stride(0) + packed_offset(rows, row, column)];
  };
  std::vector<T> plain;
  if (form != "winograd") {
    for (int64_t i = 0; i < rows * outputs; ++i) {
      plain.push_back(element(i % outputs / columns, i / outputs, i % columns));
    }
    return plain;
  }
  const int64_t tile = op.attributes.integer("tile");
  const int64_t side = tile + 2;
  plain.resize(9 * rows * outputs);
  for (int64_t tap = 0; tap < 9; ++tap) {
    for (int64_t matrix = 0; matrix < side * side; ++matrix) {
      const double share = prim::winograd_share(tile, matrix, tap);
      if constexpr (std::is_floating_point_v<T>) {
        for (int64_t i = 0; i < rows * outputs && share != 0; ++i) {
          plain[tap * rows * outputs + i] += share * element(matrix, i / outputs, i % outputs);
        }
      } else {
        fail(ErrorKind::kModel, "Winograd weights must be floats");
      }
    }
  }
  return plain;
}

template <class T>
void convolve(const Operation& op, const KernelArgs& args) {
  const Layout& image = args.shapes.inputs[0];
  const Layout& result = args.shapes.outputs[0];
  const Windows windows(op, args, image);
  const int64_t groups = op.attributes.integer("groups");
  const int64_t outputs = result.dim(-1);
  const int64_t group_inputs = image.dim(-1) / groups;
  const int64_t group_outputs = outputs / groups;
  const std::vector<T> x = read_input<T>(args, 0);
  const std::vector<T> w = plain_weights<T>(op, args);

  std::vector<T> y(result.count());
  Shape window(result.rank() - 1);
  Shape tap(windows.kernel().size());
  for (T* sums = y.data(); sums != y.data() + y.size() && !w.empty(); sums += outputs) {
    args.parallel.check_stop();
    const T* weights = w.data();
    do {
      const int64_t pixel = windows.locate(window, tap);
      for (int64_t c = 0; c < group_inputs; ++c, weights += outputs) {
        for (int64_t group = 0; group < groups; ++group) {
          const T value = pixel == Windows::kOutside ? 0 : x[pixel + group * group_inputs + c];
          for (int64_t o = group * group_outputs; o < (group + 1) * group_outputs; ++o) {
            sums[o] = wrapping_add(sums[o], wrapping_mul(value, weights[o]));
          }
        }
      }
    } while (next_index(tap, windows.kernel()));
    next_index(window, {result.shape.data(), window.size()});
  }
  write_output(args, y);
}

template <class T>
void pool(const Operation& op, const KernelArgs& args) {
  const Layout& result = args.shapes.outputs[0];
  const Windows windows(op, args, args.shapes.inputs[0]);
  const bool is_max = op.attributes.text("kind") == "max";
  const bool is_mean = op.attributes.text("kind") == "mean";
  const bool count_padding = op.attributes.flag("count_padding");
  const int64_t channels = result.dim(-1);
  const std::vector<T> x = read_input<T>(args, 0);

  std::vector<T> y(result.count(), is_max ? static_cast<T>(lowest_finite(result.dtype)) : 0);
  Shape window(result.rank() - 1);
  Shape tap(windows.kernel().size());
  for (T* totals = y.data(); totals != y.data() + y.size(); totals += channels) {
    int64_t taps = 0;
    bool is_first = true;
    do {
      args.parallel.check_stop();
      const int64_t pixel = windows.locate(window, tap);
      if (count_padding ? !windows.overhangs_padding(window, tap) : pixel != Windows::kOutside) {
        ++taps;
      }
      if (pixel == Windows::kOutside) continue;
      for (int64_t c = 0; c < channels; ++c) {
        const T value = x[pixel + c];
        if (!is_max) {
          totals[c] += value;
        } else if (is_first || value > totals[c] || std::isnan(value)) {
          totals[c] = value;
        }
      }
      is_first = false;
    } while (next_index(tap, windows.kernel()));
    for (int64_t c = 0; c < channels && is_mean && taps > 0; ++c) totals[c] /= static_cast<T>(taps);
    next_index(window, {result.shape.data(), window.size()});
  }
  write_output(args, y);
}

}  // namespace

void run_conv(const Operation& op, const KernelArgs& args) {
  visit_wide(args.shapes.outputs[0].dtype, [&]<class T>(T) { convolve<T>(op, args); });
  apply_epilogue(op, args, 2);
}

void run_pool(const Operation& op, const KernelArgs& args) {
  visit_wide(args.shapes.outputs[0].dtype, [&]<class T>(T) { pool<T>(op, args); });
}

void run_overlap_add(const Operation& op, const KernelArgs& args) {
  const Layout& columns = args.shapes.inputs[0];
  const Layout& result = args.shapes.outputs[0];
  const Windows windows(op, args, result);
  const int64_t channels = result.dim(-1);
  const std::vector<double> x = read_input(args, 0);

  std::vector<double> y(result.count());
  Shape window(result.rank() - 1);
  Shape tap(windows.kernel().size());
  for (int64_t source = 0; source < columns.count(); source += channels) {
    const int64_t pixel = windows.locate(window, tap);
    for (int64_t c = 0; c < channels && pixel != Windows::kOutside; ++c) {
      y[pixel + c] += x[source + c];
    }
    if (!next_index(tap, windows.kernel())) {
      next_index(window, {columns.shape.data(), window.size()});
    }
  }
  write_output(args, y);
}

}  // namespace oarlock::reference
