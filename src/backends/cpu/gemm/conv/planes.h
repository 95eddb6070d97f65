// Where the pixels of an image lie in a plane, so that windows slide over it without ever asking
// about edges or strides.
//
// The output is cut into bands of columns, and each band into steps of a few lines. A plane is a
// ring of input lines, each with its padding, and one more line of zeros. Within a line the pixels
// are sorted by their phase, the column modulo the stride, so neighbouring windows have each of
// their taps in neighbouring pixels.
#pragma once

#include "backends/cpu/gemm/conv/sliders.h"
#include "backends/cpu/window_axes.h"
#include "base/function_ref.h"
#include "runtime/device/kernel.h"

namespace oarlock::cpu::gemm {

// For one or two spatial axes. After prepare() and divide(), the const members are thread-safe.
class Planes {
 public:
  struct Step {
    int64_t image;
    Range lines, columns;  // Of the output.
    Range input_lines;     // Those that the plane does not hold yet.
    Range input_columns;
    int64_t first_place;  // In its line, and before sorting, of the first input column.
  };

  Planes(const Attributes& attributes, int64_t strip);

  void prepare(const KernelShapes& shapes);
  // Gives each step at most so many lines of the output.
  void divide(int64_t lines);

  int64_t input_width() const { return across_.input; }
  int64_t input_height() const { return down_.input; }
  int64_t width() const { return across_.output; }
  int64_t height() const { return down_.output; }
  int64_t tap_count() const { return down_.taps * across_.taps; }
  const TapRuns& runs() const { return runs_; }
  int64_t bands() const { return bands_; }
  int64_t band_width() const { return ceil_div(width(), bands_); }  // Some are one narrower.
  // The input pixels that each further line of a band needs, and the lines that two steps share.
  int64_t line_pixels() const { return down_.stride * line_length_; }
  int64_t shared_lines() const { return std::max<int64_t>(down_.extent() - down_.stride, 0); }

  int64_t steps() const { return steps_; }  // In each band.
  int64_t step_lines() const { return ceil_div(height(), steps_); }
  int64_t most_pixels() const { return ring_lines_ * line_length_; }
  int64_t plane_floats() const { return (most_pixels() + line_length_) * strip_; }

  // `band` counts through all images. If `continues`, the plane is as the step before left it.
  Step step(int64_t band, int64_t index, bool continues) const;
  // Of the step's input pixels, in row-major order. Offsets count floats.
  void find_places(const Step& step, int64_t* places) const;
  // For each of the step's lines, where the first window has its taps.
  void find_taps(const Step& step, int64_t* taps) const;
  // Covers the step's input pixels with matrices in the plane.
  using Visit = FunctionRef<void(int64_t offset, int64_t rows, int64_t columns, int64_t stride)>;
  void for_each_matrix(const Step& step, Visit visit) const;

 private:
  struct Axis : WindowAxis {
    int64_t input = 1;
    int64_t output = 1;

    int64_t extent() const { return (taps - 1) * dilation + 1; }
    // The inputs that these windows reach.
    Range reach(Range windows) const;
  };

  int64_t offset_of_line(int64_t line) const { return line * line_length_ * strip_; }
  int64_t offset_in_line(int64_t place) const {
    return (place % across_.stride * phase_length_ + place / across_.stride) * strip_;
  }

  const int64_t strip_;
  Axis down_{{1, 1, 1}};
  Axis across_{{1, 1, 1}};
  TapRuns runs_;
  int64_t bands_ = 0;
  int64_t phase_length_ = 0;
  int64_t line_length_ = 0;
  int64_t steps_ = 0;
  int64_t ring_lines_ = 0;
};

}  // namespace oarlock::cpu::gemm
