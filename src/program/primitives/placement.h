// Primitives that say where values are.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// (x) -> x, on another device. One of the two is the host, and the step belongs to the other.
extern const Primitive kDeviceCopy;

// (x: of any Type) -> x, on the node's device. For a value that may be anywhere, such as an input:
// the VM copies only what is not there already.
extern const Primitive kToDevice;

}  // namespace oarlock::prim
