// This file is compiled for AVX2, so it must use no inline function that other files share.
#include "base/hash_avx2.h"

#ifdef __x86_64__
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace oarlock {

Digest digest_with_avx2(const void* data, size_t size) {
  const XXH128_hash_t hash = XXH3_128bits(data, size);
  return {hash.low64, hash.high64};
}

}  // namespace oarlock
#endif
