// Which views leave a dense tensor dense, whatever the symbols are.
#pragma once

#include "program/primitive.h"

namespace oarlock {

// Whether a transpose of this shape moves only axes of size 1, and so no element.
bool moves_nothing(const Dims& shape, const Ints& perm);

bool keeps_density(const Operation& view, const Dims& input, const Dims& output);

}  // namespace oarlock
