// Whether the processor multiplies bytes and adds them up in one instruction: VNNI on x86, and the
// dot product on Arm. byte_dot-inl.h has the operations. Thread-safe.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

// For vectors as wide as those of `isa`, which must be available.
bool has_byte_dot(Isa isa);

}  // namespace oarlock::cpu
