// The primitives that a program may hold, which is all but the control ones. Files and messages
// refer to them by name, so a name, and what its attributes mean, never changes.
#pragma once

#include <span>

#include "program/primitive.h"

namespace oarlock {

std::span<const Primitive* const> all_primitives();

// An unknown name is a model error.
const Primitive& find_primitive(std::string_view name);

}  // namespace oarlock
