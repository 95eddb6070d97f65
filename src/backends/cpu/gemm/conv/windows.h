// Finds the windows of a convolution in its input, so that a product can read them in place.
#pragma once

#include "backends/cpu/gemm/operands.h"
#include "backends/cpu/gemm/scratch.h"
#include "runtime/device/kernel.h"

namespace oarlock::cpu::gemm {

// Each output position is a row, whose segments are its taps, or its lines of taps where those lie
// side by side. After prepare() and reserve(), the const members are thread-safe.
class Windows {
 public:
  // A depthwise convolution always gets a table, with a segment for each tap.
  enum class Use { kProduct, kDepthwise };

  explicit Windows(const Attributes& attributes);

  // The input has `channels` channels, of which a segment covers `group_channels`.
  void prepare(const KernelShapes& shapes, int64_t channels, int64_t group_channels, Use use);

  // Whether the windows are just the input's own rows.
  bool pointwise() const { return pointwise_; }
  int64_t depth() const { return segments_ * segment_depth_; }
  // So many rows need no more than a modest amount of scratch.
  int64_t most_rows() const;

  void reserve(ScratchLayout& layout, int64_t rows, int workers);
  // Once in each run, before rows().
  void start(std::byte* scratch) const;
  // The windows [first, first + count), for one group. Valid until the worker's next call.
  Rows rows(const float* input, int64_t first, int64_t count, std::byte* scratch, int worker) const;

 private:
  struct Axis {
    int64_t kernel, stride, dilation;
    int64_t pad, input, output;
  };
  struct Cursor;

  // The input line that the taps `taps` of the other axes read, or null in the padding.
  const float* find_line(const float* image, const Shape& position, const Shape& taps) const;
  void point_into_line(const float* line, int64_t start, int64_t count, const float** entries,
                       Cursor& cursor) const;
  const float* point_at_edge(const float* line, int64_t start, Cursor& cursor) const;

  std::vector<Axis> axes_;
  int64_t channels_ = 0;
  int64_t image_size_ = 0;
  int64_t span_ = 1;  // The taps in a segment.
  int64_t segments_ = 0;
  int64_t segment_depth_ = 0;
  bool pointwise_ = false;
  bool skips_padding_ = false;  // Whether segments are long enough to be worth looking at first.
  bool has_patches_ = false;    // Whether a segment may lie partly in the padding.

  ScratchPart<float> zeros_;
  ScratchPart<const float*> table_;
  ScratchPart<float> patches_;
};

}  // namespace oarlock::cpu::gemm
