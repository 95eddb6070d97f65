// Making a run's results the caller's own.
#pragma once

#include <span>

#include "core/value.h"

namespace oarlock {

// Copies what is an input, a weight, another result, a sliver that would pin a large buffer, or not
// dense.
//
// A resident result is immutable, so it may stay one of the `shareable` buffers, and a cache
// keeps its room to grow. On a device the compiler has seen to weights and slivers, and its queue
// must have been drained.
void detach(Value& result, bool is_resident, std::span<const Buffer* const> shareable);

}  // namespace oarlock
