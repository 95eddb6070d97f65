// The part of the shape rule that all convolutions share.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// The result of a kConv. Checks all but the weights and the input's channels.
Type slide_window(ShapeContext& c);

}  // namespace oarlock::prim
