// The sizes of this processor's data caches. Thread-safe.
#pragma once

#include <cstdint>

namespace oarlock::cpu {

// In bytes, for one core. Where cores differ, those of the first; where unknown, common ones.
struct CacheSizes {
  int64_t first = int64_t{32} << 10;
  int64_t second = int64_t{512} << 10;
};

const CacheSizes& cache_sizes();

}  // namespace oarlock::cpu
