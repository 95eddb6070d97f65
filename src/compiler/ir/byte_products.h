// Builds exact products of 8-bit matrices. The packing is ordinary nodes on the weights, so it ends
// up in `prepare` if they are constant.
#pragma once

#include "compiler/ir/builder.h"

namespace oarlock::ir {

// Whether new nodes are meant for a CPU, here or on a server. A lowering spells a primitive that
// only the CPU has out for other devices, which would otherwise hand it back to the host.
bool builds_for_cpu(const Builder& b);

// int8 as it is, and uint8 moved down by 128.
Val signed_codes(Builder& b, Val codes);

// int8 [..., K, N] as prim::kByteMatMul and prim::kIntegerMatMul take it.
Val pack_bytes(Builder& b, Val matrix);

// 8-bit integers, and zero points of the same type, or null for zero.
struct Codes {
  Val values = nullptr;
  Val zero_points = nullptr;
};

// The zero points of signed_codes(), as an int8 vector.
Val signed_zero_points(Builder& b, const Codes& codes);

// The inputs of a prim::kIntegerMatMul without a bias, whose result is int32, or with `scales`
// float32. The weights' zero points are those of signed_zero_points().
Vals integer_operands(Builder& b, const Codes& x, Val packed, Val zero_points, Val scales);

// x [..., K] with one zero point, times weights [K, N] with one or N. The int32 sums, or with one
// or N float32 `scales`, their products with those. Both sides may also be batches of one shape.
Val integer_matmul(Builder& b, const Codes& x, const Codes& weights, Val scales = nullptr);

}  // namespace oarlock::ir
