// Finds the windows of a convolution in an 8-bit image, as the rows of a product. After prepare()
// and reserve(), the const members are thread-safe.
#pragma once

#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/gemm/scratch.h"
#include "backends/cpu/integer/byte_operands.h"
#include "backends/cpu/window_axes.h"
#include "runtime/device/kernel.h"

namespace oarlock::cpu {

class ByteWindows {
 public:
  explicit ByteWindows(const Attributes& attributes);

  void prepare(const KernelShapes& shapes);
  // Whether the windows are just the image's own pixels.
  bool is_pointwise() const { return form_ == Form::kPixels; }
  int64_t depth() const { return lines_ * axes_.back().taps * group_channels_; }
  void reserve(gemm::ScratchLayout& layout, int64_t rows, int workers);

  // The block's windows, in the group that is its batch. `image` has the data, type and zero point.
  // Valid until the worker's next call.
  ByteRows rows(const ByteRows& image, const gemm::Block& block, std::byte* scratch,
                int worker) const;

 private:
  enum class Form : uint8_t {
    kPixels,
    kTable,   // A pointer for each tap.
    kCopies,  // The pixels are too small for that, so each line of taps is copied whole.
  };

  // The line of the image that line `taps` of a window reads, for a line of the output. Null in the
  // padding.
  const uint8_t* find_line(const uint8_t* image, int64_t output_line, int64_t taps) const;
  // Both take some windows along one line.
  void point_into(const uint8_t* line, Range windows, const uint8_t** entries,
                  int64_t tap_stride) const;
  void copy_from(const ByteRows& image, const uint8_t* line, Range windows, uint8_t* to) const;

  std::vector<WindowAxis> axes_;
  const int64_t channels_;
  const int64_t group_channels_;
  int64_t lines_ = 1;  // Of taps, in a window.

  Form form_ = Form::kTable;
  Layout input_;
  Shape output_;
  int64_t copy_stride_ = 0;
  gemm::ScratchPart<const uint8_t*> table_;
  gemm::ScratchPart<uint8_t> copies_;
};

}  // namespace oarlock::cpu
