#include "backends/cpu/gemm/conv/planes.h"

#include <algorithm>

namespace oarlock::cpu::gemm {

// In input pixels. A few such lines fit in the first-level cache.
constexpr int64_t kWidestBand = 192;

Planes::Planes(const Attributes& attributes, int64_t strip) : strip_(strip) {
  const std::vector<WindowAxis> axes = window_axes(attributes);
  across_ = {axes.back()};
  if (axes.size() > 1) down_ = {axes.front()};
  runs_.step = across_.stride;
  const int64_t longest = across_.dilation == 1 ? TapRuns::kLongest : 1;
  for (int64_t line = 0; line < tap_count(); line += across_.taps) {
    for (int64_t phase = 0; phase < std::min(across_.stride, across_.taps); ++phase) {
      const int64_t taps = ceil_div(across_.taps - phase, across_.stride);
      const int64_t runs = ceil_div(taps, longest);
      for (int64_t index = 0; index < runs; ++index) {
        const Range run = part_of(taps, runs, index);
        runs_.firsts[run.size() - 1].push_back(line + phase + run.begin * across_.stride);
      }
    }
  }
}

Range Planes::Axis::reach(Range windows) const {
  return {std::clamp<int64_t>(position(windows.begin, 0), 0, input),
          std::clamp<int64_t>(position(windows.end - 1, taps - 1) + 1, 0, input)};
}

void Planes::prepare(const KernelShapes& shapes) {
  const auto measure = [&](Axis& axis, int index) {
    axis.pad = shapes.dims[index];
    axis.input = shapes.inputs[0].dim(index + 1);
    axis.output = shapes.outputs[0].dim(index + 1);
  };
  const int spatial_rank = shapes.inputs[0].rank() - 2;
  measure(across_, spatial_rank - 1);
  if (spatial_rank > 1) measure(down_, 0);
  bands_ = ceil_div(width(), kWidestBand / across_.stride);
  // With room for the last columns, which no window may reach.
  phase_length_ = band_width() + ceil_div(across_.extent() - 1, across_.stride);
  line_length_ = phase_length_ * across_.stride;
}

void Planes::divide(int64_t lines) {
  steps_ = ceil_div(height(), lines);
  ring_lines_ =
      std::clamp<int64_t>(down_.input, 1, (step_lines() - 1) * down_.stride + down_.extent());
}

Planes::Step Planes::step(int64_t band, int64_t index, bool continues) const {
  Step step{band / bands_, part_of(height(), steps_, index),
            part_of(width(), bands_, band % bands_)};
  step.input_lines = down_.reach(step.lines);
  if (continues) {
    step.input_lines.begin =
        std::max(step.input_lines.begin, down_.reach({0, step.lines.begin}).end);
  }
  // Whole lines follow each other in the input.
  step.input_columns = bands_ == 1 ? Range{0, across_.input} : across_.reach(step.columns);
  step.first_place = step.input_columns.begin - across_.position(step.columns.begin, 0);
  return step;
}

void Planes::find_places(const Step& step, int64_t* places) const {
  const int64_t count = step.input_columns.size();
  const int64_t stride = across_.stride;
  for (int64_t line = step.input_lines.begin; line < step.input_lines.end; ++line) {
    for (int64_t first = 0; first < std::min(stride, count); ++first) {
      int64_t place = offset_of_line(line % ring_lines_) + offset_in_line(step.first_place + first);
      for (int64_t i = first; i < count; i += stride, place += strip_) places[i] = place;
    }
    places += count;
  }
}

void Planes::find_taps(const Step& step, int64_t* taps) const {
  // The first line of taps is the pattern for the others, so it is finished last.
  for (int64_t x = 0; x < across_.taps; ++x) taps[x] = offset_in_line(x * across_.dilation);
  for (int64_t window = step.lines.size(); window-- > 0;) {
    for (int64_t y = down_.taps; y-- > 0;) {
      const int64_t line = down_.position(step.lines.begin + window, y);
      const int64_t offset =
          offset_of_line(line >= 0 && line < down_.input ? line % ring_lines_ : ring_lines_);
      int64_t* entries = taps + (window * down_.taps + y) * across_.taps;
      for (int64_t x = 0; x < across_.taps; ++x) entries[x] = offset + taps[x];
    }
  }
}

void Planes::for_each_matrix(const Step& step, Visit visit) const {
  const int64_t count = step.input_columns.size();
  for (int64_t line = step.input_lines.begin; line < step.input_lines.end;) {
    const int64_t slot = line % ring_lines_;
    const int64_t lines = std::min(step.input_lines.end - line, ring_lines_ - slot);
    for (int64_t first = 0; first < std::min(across_.stride, count); ++first) {
      visit(offset_of_line(slot) + offset_in_line(step.first_place + first), lines,
            ceil_div(count - first, across_.stride) * strip_, offset_of_line(1));
    }
    line += lines;
  }
}

}  // namespace oarlock::cpu::gemm
