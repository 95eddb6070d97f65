// Counts the allocations of the program that it is linked into, on all threads. Oarlock's own pools
// create an object with `new` whenever they ask the system for memory, so those are counted too.
#pragma once

#include <cstdint>

namespace oarlock::bench {

int64_t allocation_count();

}  // namespace oarlock::bench
