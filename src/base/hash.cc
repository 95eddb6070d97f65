#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/hash_avx2.h"

namespace oarlock {

Digest digest_of(std::span<const std::byte> bytes) {
#ifdef __x86_64__
  constexpr size_t kLong = 1024;
  if (bytes.size() >= kLong && __builtin_cpu_supports("avx2"))
    return digest_with_avx2(bytes.data(), bytes.size());
#endif
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

Digest Hasher::finish() const { return digest_of(std::as_bytes(std::span(bytes_))); }

}  // namespace oarlock
