// What the passes share that join convolutions with their neighbours, once weights are packed.
#pragma once

#include "compiler/ir/ir.h"

namespace oarlock::passes {

// Whether it is a convolution that is a plain product with packed weights.
bool is_packed_pointwise(const ir::Node& node);

}  // namespace oarlock::passes
