#include "backends/cpu/loop_nest.h"

#include "base/math.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kUnitElements = 4096;
constexpr int64_t kTransposedBandRows = 16;

// The stride of `input` along an axis of the shape that it is broadcast to, counted from the end.
int64_t broadcast_stride(const Layout& input, size_t from_end) {
  if (from_end >= input.shape.size()) return 0;
  const size_t axis = input.shape.size() - 1 - from_end;
  return input.shape[axis] == 1 ? 0 : input.strides[axis];
}

}  // namespace

void LoopNest::plan(const Shape& shape, const Shape& output_strides,
                    std::span<const Layout> inputs) {
  operands_ = inputs.size() + 1;
  sizes_.clear();
  strides_.resize((shape.size() + 2) * operands_);
  int64_t* next = strides_.data();
  for (size_t from_end = 0; from_end < shape.size(); ++from_end) {
    const size_t axis = shape.size() - 1 - from_end;
    if (shape[axis] == 1) continue;
    next[0] = output_strides[axis];
    for (size_t i = 1; i < operands_; ++i) next[i] = broadcast_stride(inputs[i - 1], from_end);
    bool merges = !sizes_.empty();
    for (size_t i = 0; merges && i < operands_; ++i)
      merges = next[i] == (next - operands_)[i] * sizes_.back();
    if (merges) {
      sizes_.back() *= shape[axis];
    } else {
      sizes_.push_back(shape[axis]);
      next += operands_;
    }
  }
  if (sizes_.empty() || column_stride(0) != 1) insert_unit_axis(kColumns);
  if (sizes_.size() == 1) insert_unit_axis(kRows);
  choose_rows();

  bands_ = band_rows_ == 1 ? rows() : ceil_div(rows(), kTransposedBandRows);
  segment_columns_ = band_rows_ == 1 ? kUnitElements : kUnitElements / kTransposedBandRows;
  segments_ = columns() <= segment_columns_ ? 1 : ceil_div(columns(), segment_columns_);
  units_ = segments_ * bands_;
  for (size_t axis = kRows + 1; axis < sizes_.size(); ++axis) units_ *= sizes_[axis];
}

void LoopNest::insert_unit_axis(size_t axis) {
  std::fill_n(strides_.data() + sizes_.size() * operands_, operands_, 0);
  sizes_.push_back(1);
  move_axis(sizes_.size() - 1, axis);
}

// Inwards: to <= from.
void LoopNest::move_axis(size_t from, size_t to) {
  if (from == to) return;
  std::rotate(&sizes_[to], &sizes_[from], &sizes_[from] + 1);
  int64_t* const strides = strides_.data();
  std::rotate(strides + to * operands_, strides + from * operands_,
              strides + (from + 1) * operands_);
}

void LoopNest::choose_rows() {
  band_rows_ = 1;
  // An input whose columns lie apart is read by transposing, if it has an axis of adjacent
  // elements.
  for (size_t operand = 1; operand < operands_; ++operand) {
    if (std::abs(column_stride(operand)) <= 1) continue;
    for (size_t axis = kRows; axis < sizes_.size(); ++axis) {
      if (stride(axis, operand) != 1) continue;
      move_axis(axis, kRows);
      band_rows_ = kTransposedBandRows;
      return;
    }
  }
  // Each plane costs a call, which a handful of elements would not repay.
  if (!is_one_plane() && rows() * columns() < 64) {
    move_axis(std::max_element(&sizes_[kRows], sizes_.end()) - sizes_.begin(), kRows);
  }
}

int64_t LoopNest::locate(int64_t unit, int64_t most, Piece& piece, int64_t* offsets) const {
  const int64_t segment = unit % segments_;
  const int64_t band = unit / segments_ % bands_;
  const int64_t row = band * band_rows_;
  const int64_t column = segment * segment_columns_;
  for (size_t i = 0; i < operands_; ++i)
    offsets[i] = row * row_stride(i) + column * column_stride(i);
  int64_t plane = unit / segments_ / bands_;
  for (size_t axis = kRows + 1; plane != 0; plane /= sizes_[axis++]) {
    const int64_t index = plane % sizes_[axis];
    for (size_t i = 0; i < operands_; ++i) offsets[i] += index * stride(axis, i);
  }

  const bool whole_bands = segment == 0 && most >= segments_;
  const int64_t bands = whole_bands ? std::min(most / segments_, bands_ - band) : 1;
  const int64_t segments = std::min(most, segments_ - segment);
  piece.rows = std::min(bands * band_rows_, rows() - row);
  piece.columns = std::min(segments * segment_columns_, columns() - column);
  return bands * segments;
}

}  // namespace oarlock::cpu
