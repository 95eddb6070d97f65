#include "backends/cpu/gemm/conv/windows.h"

#include <algorithm>

namespace oarlock::cpu::gemm {

// With fewer channels, a single tap is too short a run for a product.
constexpr int64_t kMergeTapsBelow = 64;

struct Windows::Cursor {
  const float* zeros;
  float* next_patch;
};

Windows::Windows(const Attributes& attributes) {
  const Ints& kernel = attributes.ints("kernel");
  for (size_t i = 0; i < kernel.size(); ++i) {
    axes_.push_back({kernel[i], attributes.ints("strides")[i], attributes.ints("dilations")[i]});
  }
}

void Windows::prepare(const KernelShapes& shapes, int64_t channels, int64_t group_channels,
                      Use use) {
  channels_ = channels;
  image_size_ = channels;
  pointwise_ = use == Use::kProduct;
  int64_t taps = 1;
  for (int i = 0; i < std::ssize(axes_); ++i) {
    Axis& axis = axes_[i];
    axis.pad = shapes.dims[i];
    axis.input = shapes.inputs[0].dim(i + 1);
    axis.output = shapes.outputs[0].dim(i + 1);
    image_size_ *= axis.input;
    taps *= axis.kernel;
    pointwise_ &= axis.kernel == 1 && axis.stride == 1 && axis.output == axis.input;
  }
  // Without channels there is nothing to read, however large the kernel.
  pointwise_ |= channels == 0;
  const Axis& last = axes_.back();
  span_ = use == Use::kProduct && channels < kMergeTapsBelow && last.dilation == 1 &&
                  channels == group_channels
              ? last.kernel
              : 1;
  segments_ = pointwise_ ? 1 : taps / span_;
  segment_depth_ = span_ * group_channels;
  skips_padding_ = segment_depth_ >= kMergeTapsBelow;
  has_patches_ = span_ > 1 && (last.pad > 0 || shapes.dims.back() > 0);
}

int64_t Windows::most_rows() const {
  constexpr int64_t kMostBytes = 256 << 10;
  const int64_t row_bytes =
      segments_ * sizeof(float*) + (has_patches_ ? depth() * sizeof(float) : 0);
  return kMostBytes / row_bytes;
}

void Windows::reserve(ScratchLayout& layout, int64_t rows, int workers) {
  if (pointwise_) return;
  zeros_ = layout.add<float>(span_ * channels_);
  table_ = layout.add<const float*>(rows * segments_, workers);
  patches_ = layout.add<float>(has_patches_ ? rows * depth() : 0, workers);
}

void Windows::start(std::byte* scratch) const {
  if (!pointwise_) std::fill_n(zeros_.in(scratch), span_ * channels_, 0.0F);
}

const float* Windows::find_line(const float* image, const Shape& position,
                                const Shape& taps) const {
  int64_t line = 0;
  for (size_t i = 0; i < taps.size(); ++i) {
    const Axis& axis = axes_[i];
    const int64_t at = position[i] * axis.stride + taps[i] * axis.dilation - axis.pad;
    if (at < 0 || at >= axis.input) return nullptr;
    line = line * axis.input + at;
  }
  return image + line * axes_.back().input * channels_;
}

// A segment that is partly inside is copied, with its padding.
const float* Windows::point_at_edge(const float* line, int64_t start, Cursor& cursor) const {
  const int64_t begin = std::max<int64_t>(start, 0);
  const int64_t end = std::min(start + span_, axes_.back().input);
  if (begin >= end) return cursor.zeros;
  float* patch = cursor.next_patch;
  cursor.next_patch += segment_depth_;
  std::fill_n(patch, segment_depth_, 0.0F);
  std::copy(line + begin * channels_, line + end * channels_, patch + (begin - start) * channels_);
  return patch;
}

// One segment of `count` neighbouring windows, the first of which has it at `start`.
void Windows::point_into_line(const float* line, int64_t start, int64_t count,
                              const float** entries, Cursor& cursor) const {
  if (!line) {
    std::fill_n(entries, count, cursor.zeros);
    return;
  }
  const Axis& axis = axes_.back();
  for (; count > 0 && start < 0; --count, start += axis.stride) {
    *entries++ = point_at_edge(line, start, cursor);
  }
  for (; count > 0 && start + (count - 1) * axis.stride + span_ > axis.input; --count) {
    entries[count - 1] = point_at_edge(line, start + (count - 1) * axis.stride, cursor);
  }
  const int64_t step = axis.stride * channels_;
  int64_t offset = start * channels_;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i, offset += step) entries[i] = line + offset;
}

Rows Windows::rows(const float* input, int64_t first, int64_t count, std::byte* scratch,
                   int worker) const {
  if (pointwise_) return {{input + first * channels_, channels_}, segment_depth_};
  const float** table = table_.in(scratch, worker);
  Cursor cursor{zeros_.in(scratch), patches_.in(scratch, worker)};
  const Axis& last = axes_.back();
  Shape position(axes_.size());
  Shape taps(axes_.size() - 1);
  for (int64_t done = 0; done < count;) {
    int64_t image = first + done;
    for (size_t i = axes_.size(); i-- > 0; image /= axes_[i].output) {
      position[i] = image % axes_[i].output;
    }
    const int64_t run = std::min(count - done, last.output - position.back());
    for (int64_t segment = 0; segment < segments_;) {
      const float* line = find_line(input + image * image_size_, position, taps);
      for (int64_t tap = 0; tap < last.kernel; tap += span_, ++segment) {
        point_into_line(line, position.back() * last.stride + tap * last.dilation - last.pad, run,
                        table + segment * count + done, cursor);
      }
      for (size_t i = taps.size(); i-- > 0 && ++taps[i] == axes_[i].kernel;) taps[i] = 0;
    }
    done += run;
  }
  return {.depth = segment_depth_,
          .segments = segments_,
          .table = table,
          .table_stride = count,
          .zeros = skips_padding_ ? cursor.zeros : nullptr};
}

}  // namespace oarlock::cpu::gemm
