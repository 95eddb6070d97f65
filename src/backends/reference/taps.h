// Which elements the sampling primitives read, and with what weights. The CPU kernels use this
// too, and differ in how they add the elements up.
#pragma once

#include <vector>

#include "core/layout.h"
#include "program/primitive.h"

namespace oarlock::reference {

// A weighted sum of pixels, which are numbered in row-major order. Reusing one keeps its memory.
template <class T>
struct Taps {
  std::vector<int64_t> pixels;
  std::vector<T> weights;

  size_t size() const { return pixels.size(); }
  void clear() {
    pixels.clear();
    weights.clear();
  }
  void add(int64_t pixel, T weight) {
    pixels.push_back(pixel);
    weights.push_back(weight);
  }
};

// The attributes of prim::kSample. Immutable.
class PointSampler {
 public:
  explicit PointSampler(const Operation& op);

  // For a point with a coordinate for each of `sizes`. T is float or double.
  template <class T>
  void find_taps(std::span<const int64_t> sizes, const T* point, Taps<T>& taps) const;

 private:
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };

  // The coordinate, moved as the padding asks. NaN if it reaches no element.
  template <class T>
  T place(T coordinate, int64_t size) const;
  // The element that stands for `index`, or -1 for a zero.
  int64_t element_at(int64_t index, int64_t size) const;

  int width_;
  Padding padding_;
  bool align_corners_;
};

// The attributes of prim::kBoxPool. Immutable.
class BoxSampler {
 public:
  explicit BoxSampler(const Operation& op);

  // Whether a bin is the greatest of its weighted taps, and not their sum. With none, it is 0.
  bool takes_max() const { return takes_max_; }

  // Throws an input error unless the box is finite and its image is one of `images`.
  template <class T>
  static void check(const T* box, int64_t image, int64_t images);

  // For bin number `bin` of a checked box, in an image [height, width]. T is float or double.
  template <class T>
  void find_taps(int64_t height, int64_t width, const T* box, int64_t bin, Taps<T>& taps) const;

 private:
  int64_t rows_;
  int64_t columns_;
  int64_t samples_;
  bool takes_max_;
  bool by_element_;
};

}  // namespace oarlock::reference
