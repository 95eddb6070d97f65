// Products with weights that stay narrower than float32 in memory.
#pragma once

#include "program/primitives/math.h"

namespace oarlock::prim {

// How a matrix [K, N] is stored, for every device and instruction set: as [panels, blocks, record].
// A record holds `block` rows of a panel's 16 columns, and the last panel and block are filled up.
//
// Half-precision weights have blocks of one row, and a record is its 16 elements.
//
// Quantised weights are (code - zero point) * scale, and a record is bytes: the 16 scales, the 16
// zero points if there are any, and the codes as [words, 16, 4]. A word of four bytes holds the
// codes of consecutive rows of one column, the first in its lowest bits.
struct NarrowFormat {
  // The blocks of quantised weights are a multiple of this.
  static constexpr int64_t kBlockUnit = 16;
  static constexpr int64_t kLargestBlock = int64_t{1} << 30;
  static constexpr int64_t kWordBytes = 4;

  DType element = DType::kUnknown;  // uint4, uint8, float16 or bfloat16.
  int64_t block = 1;
  DType scale = DType::kUnknown;       // float32 or float16.
  DType zero_point = DType::kUnknown;  // uint8 or float32. Without one, it is middle_code().

  // From the attributes of the same names. Any other combination is a model error.
  static NarrowFormat of(const Attributes& attributes);
  Attributes attributes() const;

  bool is_quantized() const { return !is_float(element); }
  int64_t bits() const { return info_of(element).bits; }
  int64_t middle_code() const { return int64_t{1} << (bits() - 1); }

  // Within a record, in bytes.
  int64_t zero_points_offset() const { return kPanelWidth * info_of(scale).bits / 8; }
  int64_t codes_offset() const {
    return zero_points_offset() + kPanelWidth * info_of(zero_point).bits / 8;
  }
  int64_t record_bytes() const { return codes_offset() + kPanelWidth * block * bits() / 8; }
};

// (a: float32 [..., K], packed, extra...) -> float32 [..., N]; columns: N; a NarrowFormat.
//   epilogue (optional): as for kMatMul.
//   may_round (flag), for quantised weights: a kernel may first round each block of a row of `a`,
//     as rint(x * (127 / m)) * (m / 127), where m is the block's largest magnitude.
extern const Primitive kNarrowMatMul;

// A block with a smaller magnitude than this rounds to zeros.
constexpr float kLeastRoundedMagnitude = 1e-35F;

}  // namespace oarlock::prim
