// Builds exact convolutions of 8-bit images. The packing is ordinary nodes on the weights, so it
// ends up in `prepare` if they are constant.
#pragma once

#include "compiler/ir/byte_products.h"

namespace oarlock::ir {

// x [N, S..., C] with one zero point, by weights [kernel..., C / groups, O] of fixed sizes, not
// empty, with one or O. `window` has the attributes kernel, strides, dilations and groups. Gives
// the int32 sums, or with one or O float32 `scales`, their products with those.
Val integer_conv(Builder& b, const Codes& x, const Codes& weights, Attributes window, Dims pads,
                 Val scales = nullptr);

}  // namespace oarlock::ir
