// The parts of fuse_integer_products() that fuse_integer_convs() needs too.
#pragma once

#include <climits>

#include "compiler/ir/byte_products.h"
#include "compiler/passes/quantization_match.h"

namespace oarlock::passes {

// The sums of a deeper product could wrap, which those of floats do not.
constexpr int64_t kMostExactDepth = INT32_MAX / (255 * 255);

struct Factor {
  ir::Codes codes;
  Val scales;
};

// The 8-bit codes of a value that was dequantised, perhaps before some views. Their scales and zero
// points may vary along the value's last axis if it is `per_column`, and otherwise not at all.
std::optional<Factor> as_factor(ir::Builder& b, Val value, bool per_column);

// bounds.real / scales as codes, if that is an integer product or convolution and perhaps its bias,
// which nothing else uses. Otherwise null. `scales` may be null.
Val round_product(Rewriter& rewriter, const CodeBounds& bounds, Val scales, DType dtype);

}  // namespace oarlock::passes
