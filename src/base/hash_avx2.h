// Private to hash.cc.
#pragma once

#include "base/hash.h"

namespace oarlock {

// What digest_of() gives, for an x86 processor that has AVX2.
Digest digest_with_avx2(const void* data, size_t size);

}  // namespace oarlock
