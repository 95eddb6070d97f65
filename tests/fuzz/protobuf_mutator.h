// Changes one field of a protobuf message, at any depth, and mends the lengths around it. Changing
// bytes at random seldom gets past the wire format.
#pragma once

#include <cstddef>
#include <cstdint>

namespace oarlock::fuzz {

// As LLVMFuzzerCustomMutator: `data` has room for `most` bytes, and the new size is returned.
size_t mutate_protobuf(uint8_t* data, size_t size, size_t most, unsigned seed);

}  // namespace oarlock::fuzz
