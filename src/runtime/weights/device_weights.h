// Weights on devices, shared by their contents. Thread-safe.
#pragma once

#include <memory>

#include "core/memory_space.h"

namespace oarlock {

// A buffer in `space` with these bytes. They are uploaded unless a result for the same bytes is
// still held, by whichever session.
std::shared_ptr<const Ref<Buffer>> upload_once(std::span<const std::byte> bytes,
                                               MemorySpace& space);

}  // namespace oarlock
