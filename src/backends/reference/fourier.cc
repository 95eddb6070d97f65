#include "backends/reference/fourier.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"

namespace oarlock::reference {
namespace {

// Beyond this, a convolution is cheaper than a pass.
constexpr int64_t kLargestRadix = 31;

// exp(-2 pi i * turn / whole), exact on the axes.
Complex<double> root_of_unity(int64_t turn, int64_t whole) {
  constexpr Complex<double> kQuarters[] = {{1, 0}, {0, -1}, {-1, 0}, {0, 1}};
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(4 * turn % whole) / static_cast<double>(whole);
  return kQuarters[4 * turn / whole] * Complex<double>{std::cos(angle), -std::sin(angle)};
}

// Their product falls short of `size` if it has a large prime factor.
std::vector<int64_t> radices_of(int64_t size) {
  std::vector<int64_t> radices;
  for (; size % 4 == 0; size /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    for (; size % radix == 0; size /= radix) radices.push_back(radix);
  }
  return radices;
}

template <class T>
Complex<T> rounded(const Complex<double>& z) {
  return {static_cast<T>(z.re), static_cast<T>(z.im)};
}

}  // namespace

template <class T>
FourierPlan<T>::FourierPlan(int64_t length)
    : length_(length), size_(length), radices_(radices_of(length)) {
  if (product(radices_) != length) {
    size_ = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
    radices_ = radices_of(size_);
    const FourierPlan<double> exact(size_);
    std::vector<Complex<double>> work(exact.work_size());
    // The chirp's phase goes with the square of the index.
    for (int64_t i = 0, square = 0; i < length; square = (square + 2 * i++ + 1) % (2 * length)) {
      const Complex<double> z = root_of_unity(square, 2 * length);
      chirp_.push_back(rounded<T>(z));
      work[i] = work[(size_ - i) % size_] = z.conjugate();
    }
    const Complex<double>* filter = exact.transform(work.data());
    const Complex<double> share{1 / static_cast<double>(size_), 0};
    for (int64_t i = 0; i < size_; ++i) filter_.push_back(rounded<T>(filter[i] * share));
  }
  for (int64_t i = 0; i < size_; ++i) roots_.push_back(rounded<T>(root_of_unity(i, size_)));
}

template class FourierPlan<float>;
template class FourierPlan<double>;

void run_fourier(const Operation& op, const KernelArgs& args) {
  const FourierPlan<double> plan(args.shapes.inputs[0].dim(-2));
  // The inverse is the conjugate of the transform of the conjugate.
  const double sign = op.attributes.flag("inverse") ? -1 : 1;
  const int64_t parts = args.shapes.inputs[0].dim(-1);
  const std::vector<double> x = read_input(args, 0);
  std::vector<double> y;
  std::vector<Complex<double>> work(plan.work_size());
  for (const double* row = x.data(); row != x.data() + x.size(); row += parts * plan.length()) {
    args.parallel.check_stop();
    for (int64_t i = 0; i < plan.length(); ++i) {
      work[i] = {row[parts * i], parts == 2 ? sign * row[2 * i + 1] : 0};
    }
    const Complex<double>* result = plan.transform(work.data());
    for (const Complex<double>& bin : std::span(result, args.shapes.dims[0])) {
      y.push_back(bin.re);
      y.push_back(sign * bin.im);
    }
  }
  write_output(args, y);
}

}  // namespace oarlock::reference
