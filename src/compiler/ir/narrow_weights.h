// Builds products with weights that stay narrow (prim::kNarrowMatMul). The packing is ordinary
// nodes on the weights, so it ends up in `prepare` if they are constant.
#pragma once

#include "compiler/ir/builder.h"

namespace oarlock::ir {

// A matrix [K, N] whose elements are (code - zero point) * scale, column by column.
struct QuantizedMatrix {
  int64_t bits = 0;           // 4 or 8.
  int64_t block = 0;          // A multiple of 16. The last block is filled up with any codes.
  Val codes = nullptr;        // uint8 [N, blocks, block * bits / 8], low nibbles first.
  Val scales = nullptr;       // Floats [N, blocks].
  Val zero_points = nullptr;  // uint8 or floats [N, blocks]. Null: 2^(bits - 1).
};

// x [..., K] times the matrix, in float32. With `may_round`, x may be rounded to 8 bits.
Val quantized_matmul(Builder& b, Val x, const QuantizedMatrix& weights, bool may_round = false);

// x [..., K] times float16 or bfloat16 weights [K, N], in float32.
Val half_matmul(Builder& b, Val x, Val weights);

// [..., K, N] to [..., panels, K, 16].
Val pack_panels(Builder& b, Val matrix);

// Integers of up to 8 bits as uint8, with signed ones moved up by half their range.
Val unsigned_codes(Builder& b, Val codes);

// uint8 [..., 2 * n] below 16 to [..., n], and back for fields of any width. The lowest is first.
Val pack_nibbles(Builder& b, Val nibbles);
Val unpack_fields(Builder& b, Val bytes, int64_t bits);

}  // namespace oarlock::ir
