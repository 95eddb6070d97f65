// What a convolutional network on 8-bit activations needs.
#pragma once

#include "program/primitives/integer.h"

namespace oarlock::prim {

// (x: uint8 or int8 [N, S..., C], w: int8, x_zero, w_zero, bias, ...) -> [N, S'..., O]; inputs: C.
// The window, the groups, the channels and the dims are those of kConv, and the padding is x_zero.
// The other inputs and attributes are those of kIntegerMatMul, with a column for each of the O
// channels. The elements of w_zero lie in the range of int8. `weights` says what w is:
//   "panels": [groups, ceil(O / groups / 16), ceil(taps * C / groups / 4), 16, 4]. For each group,
//     the packed matrix whose rows go by tap, then by input channel.
//   "depthwise": [taps, C]. Only where is_small_depthwise().
//
// With the attribute residual_scale, an 8-bit result c is not final. One more input follows the
// offsets: the residual r, of the result's type and shape. The result is then
//   (c - zero_point) * product_scale + (r - residual_zero_point) * residual_scale,
// made a code again by sum_zero_point, sum_lower and sum_upper. With the flag `unrounded`,
// float(s) * scale + offset takes the place of c - zero_point.
extern const Primitive kIntegerConv;

constexpr int kResidualInput = IntegerMatMulInput::kOffsets + 1;

bool has_residual(const Operation& op);

// Whether each output channel reads one input channel of its own, through a modest window that has
// one or two axes.
bool is_small_depthwise(const Attributes& attributes);

// (x: uint8 or int8, table: uint8 or int8 [256]) -> the table's type, in the shape of x. Each
// element is the entry that its bits, read as uint8, number.
extern const Primitive kByteLookup;

}  // namespace oarlock::prim
