#include "backends/cpu/integer/conv/byte_windows.h"

#include <cstring>

#include "backends/cpu/kernels.h"

namespace oarlock::cpu {
namespace {

// Lines are copied in pieces of this size, so a copy may run over into what is written next.
constexpr int64_t kPieceBytes = 32;

}  // namespace

ByteWindows::ByteWindows(const Attributes& attributes)
    : axes_(window_axes(attributes)),
      channels_(attributes.integer("inputs")),
      group_channels_(channels_ / attributes.integer("groups")) {
  for (const WindowAxis& axis : std::span(axes_).first(axes_.size() - 1)) lines_ *= axis.taps;
}

void ByteWindows::prepare(const KernelShapes& shapes) {
  input_ = shapes.inputs[0];
  output_ = shapes.outputs[0].shape;
  bool is_pointwise = true;
  for (int i = 0; i < std::ssize(axes_); ++i) {
    axes_[i].pad = shapes.dims[i];
    is_pointwise &=
        axes_[i].taps == 1 && axes_[i].stride == 1 && output_[i + 1] == input_.dim(i + 1);
  }
  const bool are_taps_adjacent = group_channels_ == channels_ && axes_.back().dilation == 1;
  form_ = is_pointwise                                        ? Form::kPixels
          : are_taps_adjacent && channels_ <= 2 * kPieceBytes ? Form::kCopies
                                                              : Form::kTable;
  copy_stride_ = depth() + kPieceBytes;
}

void ByteWindows::reserve(gemm::ScratchLayout& layout, int64_t rows, int workers) {
  const int64_t taps = lines_ * axes_.back().taps;
  table_ = layout.add<const uint8_t*>(form_ == Form::kTable ? rows * taps : 0, workers);
  copies_ = layout.add<uint8_t>(form_ == Form::kCopies ? rows * copy_stride_ : 0, workers);
}

ByteRows ByteWindows::rows(const ByteRows& image, const gemm::Block& block, std::byte* scratch,
                           int worker) const {
  ByteRows rows = image;
  rows.length = group_channels_;
  if (form_ == Form::kPixels) {
    rows.data += block.row * channels_ + block.batch * group_channels_;
    rows.row_stride = channels_;
    return rows;
  }
  const uint8_t** const table = table_.in(scratch, worker);
  uint8_t* const copies = copies_.in(scratch, worker);
  const int64_t line_taps = axes_.back().taps;
  const int64_t width = output_[axes_.size()];
  const auto find = [&](int64_t output_line, int64_t first, int64_t last) {
    const int64_t row = output_line * width + first - block.row;
    for (int64_t taps = 0; taps < lines_; ++taps) {
      const uint8_t* line = find_line(image.data, output_line, taps);
      if (form_ == Form::kTable) {
        point_into(line, {first, last}, table + taps * line_taps * block.rows + row, block.rows);
      } else {
        copy_from(image, line, {first, last},
                  copies + row * copy_stride_ + taps * line_taps * channels_);
      }
    }
  };
  for_each_line(block.row, block.row + block.rows, width, find);
  if (form_ == Form::kTable) {
    rows.segments = lines_ * line_taps;
    rows.table = table;
    rows.table_stride = block.rows;
    rows.offset = block.batch * group_channels_;
  } else {
    rows.data = copies;
    rows.row_stride = copy_stride_;
    rows.length = depth();
  }
  return rows;
}

const uint8_t* ByteWindows::find_line(const uint8_t* image, int64_t output_line,
                                      int64_t taps) const {
  int64_t offset = 0;
  for (int i = static_cast<int>(axes_.size()) - 2; i >= 0; --i) {
    const int64_t at = axes_[i].position(output_line % output_[i + 1], taps % axes_[i].taps);
    if (at < 0 || at >= input_.dim(i + 1)) return nullptr;
    offset += at * input_.stride(i + 1);
    output_line /= output_[i + 1];
    taps /= axes_[i].taps;
  }
  return image + offset + output_line * input_.stride(0);
}

void ByteWindows::point_into(const uint8_t* line, Range windows, const uint8_t** entries,
                             int64_t tap_stride) const {
  const WindowAxis axis = axes_.back();
  const int64_t width = line ? input_.dim(-2) : 0;
  for (int64_t tap = 0; tap < axis.taps; ++tap, entries += tap_stride) {
    for (int64_t i = 0; i < windows.size(); ++i) {
      const int64_t at = axis.position(windows.begin + i, tap);
      entries[i] = at >= 0 && at < width ? line + at * channels_ : nullptr;
    }
  }
}

void ByteWindows::copy_from(const ByteRows& image, const uint8_t* line, Range windows,
                            uint8_t* to) const {
  const WindowAxis axis = axes_.back();
  const int64_t channels = channels_;
  const int64_t stride = copy_stride_;
  const int64_t bytes = axis.taps * channels;
  const int64_t width = line ? input_.dim(-2) : 0;
  // The last place in the line from which whole pieces lie within the image.
  const int64_t last_whole =
      line ? image.data + input_.count() - line - round_up(bytes, kPieceBytes) : 0;
  for (int64_t window = windows.begin; window < windows.end; ++window, to += stride) {
    const int64_t at = axis.position(window, 0);
    if (at >= 0 && at + axis.taps <= width && at * channels <= last_whole) {
      for (int64_t done = 0; done < bytes; done += kPieceBytes)
        std::memcpy(to + done, line + at * channels + done, kPieceBytes);
      continue;
    }
    std::memset(to, image.zero_point, bytes);
    if (const Range taps = axis.taps_within(window, 0, width); taps.size() > 0) {
      std::memcpy(to + taps.begin * channels, line + (at + taps.begin) * channels,
                  taps.size() * channels);
    }
  }
}

}  // namespace oarlock::cpu
