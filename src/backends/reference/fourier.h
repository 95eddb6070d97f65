// The fast Fourier transform of any length: Stockham's self-sorting passes over its small prime
// factors, or Bluestein's convolution if it has a large one.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace oarlock::reference {

// V is a number, or a vector of them that transforms several signals at once.
template <class V>
struct Complex {
  V re;
  V im;

  Complex operator+(const Complex& other) const { return {re + other.re, im + other.im}; }
  Complex operator-(const Complex& other) const { return {re - other.re, im - other.im}; }
  template <class T>
  Complex operator*(const Complex<T>& other) const {
    return {re * other.re - im * other.im, re * other.im + im * other.re};
  }
  Complex conjugate() const { return {re, -im}; }
};

// The tables for one length, in float or double. Immutable.
template <class T>
class FourierPlan {
 public:
  explicit FourierPlan(int64_t length);

  int64_t length() const { return length_; }
  // How many numbers transform() needs room for.
  int64_t work_size() const { return 2 * size_; }

  // The forward transform of the first length() numbers of `work`. Gives where in it they went.
  template <class V>
  Complex<V>* transform(Complex<V>* work) const {
    if (chirp_.empty()) return run_passes(work, work + size_);
    for (int64_t i = 0; i < size_; ++i) work[i] = i < length_ ? work[i] * chirp_[i] : Complex<V>{};
    Complex<V>* data = run_passes(work, work + size_);
    for (int64_t i = 0; i < size_; ++i) data[i] = (data[i] * filter_[i]).conjugate();
    data = run_passes(data, data == work ? work + size_ : work);
    for (int64_t i = 0; i < length_; ++i) data[i] = data[i].conjugate() * chirp_[i];
    return data;
  }

 private:
  template <class V>
  Complex<V>* run_passes(Complex<V>* from, Complex<V>* to) const {
    int64_t stride = 1;
    for (const int64_t radix : radices_) {
      for (int64_t start = 0; start < size_ / radix; start += stride) {
        if (radix == 4) {
          butterflies_of_four(from + start, to + 4 * start, start, stride);
        } else if (radix == 2) {
          butterflies_of_two(from + start, to + 2 * start, start, stride);
        } else {
          butterflies(radix, from + start, to + radix * start, start, stride);
        }
      }
      stride *= radix;
      std::swap(from, to);
    }
    return from;
  }

  template <class V>
  void butterflies_of_two(const Complex<V>* x, Complex<V>* y, int64_t turn, int64_t stride) const {
    const int64_t gap = size_ / 2;
    const Complex<T> twiddle = roots_[turn];
    for (int64_t i = 0; i < stride; ++i) {
      y[i] = x[i] + x[i + gap];
      y[i + stride] = (x[i] - x[i + gap]) * twiddle;
    }
  }

  template <class V>
  void butterflies_of_four(const Complex<V>* x, Complex<V>* y, int64_t turn, int64_t stride) const {
    const int64_t gap = size_ / 4;
    const Complex<T> twiddles[] = {roots_[turn], roots_[2 * turn], roots_[3 * turn]};
    for (int64_t i = 0; i < stride; ++i) {
      const Complex<V> even_sum = x[i] + x[i + 2 * gap];
      const Complex<V> even_difference = x[i] - x[i + 2 * gap];
      const Complex<V> odd_sum = x[i + gap] + x[i + 3 * gap];
      const Complex<V> odd_difference = x[i + gap] - x[i + 3 * gap];
      const Complex<V> turned{odd_difference.im, -odd_difference.re};
      y[i] = even_sum + odd_sum;
      y[i + stride] = (even_difference + turned) * twiddles[0];
      y[i + 2 * stride] = (even_sum - odd_sum) * twiddles[1];
      y[i + 3 * stride] = (even_difference - turned) * twiddles[2];
    }
  }

  template <class V>
  void butterflies(int64_t radix, const Complex<V>* x, Complex<V>* y, int64_t turn,
                   int64_t stride) const {
    const int64_t gap = size_ / radix;
    for (int64_t k = 0; k < radix; ++k) {
      for (int64_t i = 0; i < stride; ++i) {
        Complex<V> sum = x[i];
        for (int64_t j = 1, root = 0; j < radix; ++j) {
          root += k * gap - (root + k * gap >= size_ ? size_ : 0);
          sum = sum + x[i + j * gap] * roots_[root];
        }
        y[i + k * stride] = sum * roots_[k * turn];
      }
    }
  }

  int64_t length_;
  int64_t size_;  // Of the passes: the length, or the convolution's.
  std::vector<int64_t> radices_;
  std::vector<Complex<T>> roots_;
  std::vector<Complex<T>> chirp_;   // Empty without a convolution.
  std::vector<Complex<T>> filter_;  // The chirp's transform, divided by the size.
};

extern template class FourierPlan<float>;
extern template class FourierPlan<double>;

}  // namespace oarlock::reference
