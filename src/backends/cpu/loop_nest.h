// Turns tensors of any rank and strides into the matrices that the vector loops take.
#pragma once

#include <algorithm>

#include "core/layout.h"

namespace oarlock::cpu {

// The loops that visit several operands of one shape together: planes of rows of columns. Axes
// that every operand steps through evenly are merged. Operand 0 is the output, and its columns are
// adjacent. Planning allocates only for more axes or operands than it has seen. After that, threads
// may share it.
class LoopNest {
 public:
  // A rectangle of a plane.
  struct Piece {
    int64_t rows;
    int64_t columns;
  };

  // `inputs` broadcast to `shape`, which is not empty. `output_strides` are those of a dense
  // tensor, of which the output may be a part.
  void plan(const Shape& shape, const Shape& output_strides, std::span<const Layout> inputs);

  int64_t row_stride(size_t operand) const { return stride(kRows, operand); }
  int64_t column_stride(size_t operand) const { return stride(kColumns, operand); }
  int64_t rows() const { return sizes_[kRows]; }
  int64_t columns() const { return sizes_[kColumns]; }
  bool is_one_plane() const { return sizes_.size() == 2; }

  // The work is divided into units, numbered in the order of the output's rows.
  int64_t units() const { return units_; }

  // Calls `visit(piece)` for the units in [begin, end), with offsets[i] set to the element of
  // operand i at which the piece starts.
  template <class Visit>
  void for_each_piece(int64_t begin, int64_t end, int64_t* offsets, const Visit& visit) const {
    if (is_one_plane() && end - begin == units_) {
      for (size_t i = 0; i < operands_; ++i) offsets[i] = 0;
      return visit(Piece{rows(), columns()});
    }
    while (begin < end) {
      Piece piece{};
      begin += locate(begin, end - begin, piece, offsets);
      visit(piece);
    }
  }

 private:
  // Axes are kept innermost first.
  static constexpr size_t kColumns = 0;
  static constexpr size_t kRows = 1;

  int64_t stride(size_t axis, size_t operand) const { return strides_[axis * operands_ + operand]; }
  void insert_unit_axis(size_t axis);
  void move_axis(size_t from, size_t to);
  void choose_rows();
  // Finds the largest piece that starts at `unit` and has at most `most` units. Gives their number.
  int64_t locate(int64_t unit, int64_t most, Piece& piece, int64_t* offsets) const;

  size_t operands_ = 0;
  Shape sizes_;
  SmallVector<int64_t, 16> strides_;
  // A plane is cut into bands of rows, and a band into segments of columns.
  int64_t band_rows_ = 1;
  int64_t bands_ = 1;
  int64_t segment_columns_ = 1;
  int64_t segments_ = 1;
  int64_t units_ = 1;
};

}  // namespace oarlock::cpu
