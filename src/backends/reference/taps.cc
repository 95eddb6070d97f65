#include "backends/reference/taps.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace oarlock::reference {
namespace {

constexpr int kMostAxisTaps = 4;

// Into [low, high], as between two mirrors.
template <class T>
T reflect(T x, T low, T high) {
  if (x >= low && x <= high) return x;
  const T range = high - low;
  if (range == 0) return low;
  const T along = std::fmod(std::abs(x - low), 2 * range);
  return along <= range ? low + along : high - (along - range);
}

template <class T>
std::array<T, kMostAxisTaps> filter_weights(int width, T fraction) {
  if (width == 1) return {1};
  if (width == 2) return {1 - fraction, fraction};
  constexpr T kA = -0.75;
  const auto near = [](T d) { return ((kA + 2) * d - (kA + 3)) * d * d + 1; };
  const auto far = [](T d) { return (((d - 5) * d + 8) * d - 4) * kA; };
  return {far(fraction + 1), near(fraction), near(1 - fraction), far(2 - fraction)};
}

// The usual case, in which no padding takes part. False for any other.
template <class T>
bool find_inner_bilinear_taps(std::span<const int64_t> sizes, const T* point, Taps<T>& taps) {
  const auto is_inner = [&](int axis) {
    return point[axis] > 0 && point[axis] < static_cast<T>(sizes[axis] - 1);
  };
  if (!is_inner(0) || !is_inner(1)) return false;
  const auto y = static_cast<int64_t>(point[0]);
  const auto x = static_cast<int64_t>(point[1]);
  const T dy = point[0] - static_cast<T>(y);
  const T dx = point[1] - static_cast<T>(x);
  if (dy == 0 || dx == 0) return false;
  taps.pixels.resize(4);
  taps.weights.resize(4);
  for (int corner = 0; corner < 4; ++corner) {
    taps.pixels[corner] = (y + corner / 2) * sizes[1] + x + corner % 2;
    taps.weights[corner] = (corner / 2 ? dy : 1 - dy) * (corner % 2 ? dx : 1 - dx);
  }
  return true;
}

// The evenly spaced samples of one bin along one axis. Only those from `first` to before `last`
// may touch the image, so a box costs no more for reaching far outside it.
template <class T>
struct AxisSamples {
  AxisSamples(T from, T to, int64_t bins, int64_t bin, int64_t samples, int64_t size)
      : step((to - from) / static_cast<T>(bins)),
        start(from + static_cast<T>(bin) * step),
        count(samples > 0 ? static_cast<T>(samples) : std::ceil(step)),
        size(size) {
    if (samples > 0 || !(count > 0)) {
      last = samples;
      return;
    }
    // Samples lie between half an element and one element apart, unless there is only one.
    const auto index_at = [&](T x) {
      const double index = (static_cast<double>(x) - start) * count / step;
      return static_cast<int64_t>(std::fmin(std::fmax(index, 0), std::fmin(count, 0x1p60)));
    };
    first = index_at(-2);
    last = std::min(index_at(static_cast<T>(size + 2)), first + 2 * size + 8);
  }

  bool is_cut() const { return static_cast<T>(last - first) < count; }

  // The two elements around a sample and the weight of the second. False if it is outside.
  bool locate(int64_t index, std::array<int64_t, 2>& elements, T& fraction) const {
    T x = start + (static_cast<T>(index) + T{0.5}) * step / count;
    if (!(x >= -1 && x <= static_cast<T>(size))) return false;
    x = std::clamp<T>(x, 0, static_cast<T>(size - 1));
    elements[0] = std::min(static_cast<int64_t>(x), size - 1);
    elements[1] = std::min(elements[0] + 1, size - 1);
    fraction = x - static_cast<T>(elements[0]);
    return true;
  }

  T step;
  T start;
  T count;
  int64_t size;
  int64_t first = 0;
  int64_t last = 0;
};

// The elements, as [begin, end), that one bin of the whole coordinates `from` to `to` touches.
template <class T>
std::pair<int64_t, int64_t> touched(T from, T to, int64_t bins, int64_t bin, int64_t size) {
  const T step = std::max<T>(to - from + 1, 1) / static_cast<T>(bins);
  const auto inside = [&](T offset) {
    return static_cast<int64_t>(std::fmin(std::fmax(from + offset, 0), size));
  };
  return {inside(std::floor(static_cast<T>(bin) * step)),
          inside(std::ceil(static_cast<T>(bin + 1) * step))};
}

}  // namespace

PointSampler::PointSampler(const Operation& op)
    : align_corners_(op.attributes.flag("align_corners")) {
  const std::string& mode = op.attributes.text("mode");
  const std::string& padding = op.attributes.text("padding");
  width_ = mode == "nearest" ? 1 : mode == "linear" ? 2 : kMostAxisTaps;
  padding_ = padding == "zeros"    ? Padding::kZeros
             : padding == "border" ? Padding::kBorder
                                   : Padding::kReflection;
}

template <class T>
T PointSampler::place(T coordinate, int64_t size) const {
  const T x = width_ == 1 ? std::nearbyint(coordinate) : coordinate;
  const T margin = align_corners_ ? 0 : 0.5;
  const auto last = static_cast<T>(size - 1);
  if (x >= -margin && x <= last + margin) return x;
  if (padding_ == Padding::kBorder) return std::clamp<T>(x, 0, last);
  if (padding_ == Padding::kReflection && std::isfinite(x))
    return reflect(x, -margin, last + margin);
  return x > -kMostAxisTaps && x < last + kMostAxisTaps ? x : std::numeric_limits<T>::quiet_NaN();
}

int64_t PointSampler::element_at(int64_t index, int64_t size) const {
  if (index >= 0 && index < size) return index;
  if (padding_ == Padding::kZeros) return -1;
  if (padding_ == Padding::kBorder) return std::clamp<int64_t>(index, 0, size - 1);
  const double margin = align_corners_ ? 0 : 0.5;
  return static_cast<int64_t>(
      reflect(static_cast<double>(index), -margin, static_cast<double>(size - 1) + margin));
}

template <class T>
void PointSampler::find_taps(std::span<const int64_t> sizes, const T* point, Taps<T>& taps) const {
  if (width_ == 2 && sizes.size() == 2 && find_inner_bilinear_taps(sizes, point, taps)) return;
  taps.clear();
  taps.add(0, 1);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t size = sizes[axis];
    if (size == 0) return taps.clear();
    const T x = place(point[axis], size);
    if (std::isnan(x)) return taps.clear();
    const T whole = std::floor(x);
    const std::array<T, kMostAxisTaps> filter = filter_weights(width_, x - whole);
    std::array<int64_t, kMostAxisTaps> elements{};
    std::array<T, kMostAxisTaps> weights{};
    size_t count = 0;
    for (int i = 0; i < width_; ++i) {
      elements[count] = element_at(static_cast<int64_t>(whole) - (width_ - 1) / 2 + i, size);
      weights[count] = filter[i];
      count += elements[count] >= 0 && filter[i] != 0 ? 1 : 0;
    }
    if (count == 0) return taps.clear();
    // Each tap so far becomes `count` taps, in place.
    const size_t before = taps.size();
    for (size_t copy = 1; copy < count; ++copy) {
      for (size_t i = 0; i < before; ++i) {
        taps.add(taps.pixels[i] * size + elements[copy], taps.weights[i] * weights[copy]);
      }
    }
    for (size_t i = 0; i < before; ++i) {
      taps.pixels[i] = taps.pixels[i] * size + elements[0];
      taps.weights[i] *= weights[0];
    }
  }
}

BoxSampler::BoxSampler(const Operation& op)
    : rows_(op.attributes.integer("rows")),
      columns_(op.attributes.integer("columns")),
      samples_(op.attributes.integer("samples")),
      takes_max_(op.attributes.text("kind") != "mean"),
      by_element_(op.attributes.text("kind") == "element_max") {}

template <class T>
void BoxSampler::check(const T* box, int64_t image, int64_t images) {
  if (image < 0 || image >= images) {
    fail(ErrorKind::kInput, "batch index {} is out of range for {} images", image, images);
  }
  if (!std::isfinite(box[2] - box[0]) || !std::isfinite(box[3] - box[1])) {
    fail(ErrorKind::kInput, "the box ({}, {}, {}, {}) is not finite", box[0], box[1], box[2],
         box[3]);
  }
}

template <class T>
void BoxSampler::find_taps(int64_t height, int64_t width, const T* box, int64_t bin,
                           Taps<T>& taps) const {
  taps.clear();
  // The other axis of an empty image may have any length, which must not be walked.
  if (height == 0 || width == 0) return;
  if (by_element_) {
    const auto [top, bottom] = touched(box[1], box[3], rows_, bin / columns_, height);
    const auto [left, right] = touched(box[0], box[2], columns_, bin % columns_, width);
    for (int64_t y = top; y < bottom; ++y) {
      for (int64_t x = left; x < right; ++x) taps.add(y * width + x, 1);
    }
    return;
  }
  const AxisSamples<T> down(box[1], box[3], rows_, bin / columns_, samples_, height);
  const AxisSamples<T> across(box[0], box[2], columns_, bin % columns_, samples_, width);
  const T share = takes_max_ ? 1 : 1 / (down.count * across.count);
  bool has_outside = down.is_cut() || across.is_cut();
  std::array<int64_t, 2> ys{};
  std::array<int64_t, 2> xs{};
  T dy = 0;
  T dx = 0;
  for (int64_t row = down.first; row < down.last; ++row) {
    const bool row_is_inside = down.locate(row, ys, dy);
    for (int64_t column = across.first; column < across.last; ++column) {
      if (!row_is_inside || !across.locate(column, xs, dx)) {
        has_outside = true;
        continue;
      }
      for (int corner = 0; corner < 4; ++corner) {
        const T weight = (corner / 2 ? dy : 1 - dy) * (corner % 2 ? dx : 1 - dx) * share;
        if (weight != 0 || takes_max_) taps.add(ys[corner / 2] * width + xs[corner % 2], weight);
      }
    }
  }
  if (has_outside && takes_max_ && taps.size() > 0) taps.add(taps.pixels[0], 0);
}

template void PointSampler::find_taps(std::span<const int64_t>, const float*, Taps<float>&) const;
template void PointSampler::find_taps(std::span<const int64_t>, const double*, Taps<double>&) const;
template void BoxSampler::check(const float*, int64_t, int64_t);
template void BoxSampler::check(const double*, int64_t, int64_t);
template void BoxSampler::find_taps(int64_t, int64_t, const float*, int64_t, Taps<float>&) const;
template void BoxSampler::find_taps(int64_t, int64_t, const double*, int64_t, Taps<double>&) const;

}  // namespace oarlock::reference
