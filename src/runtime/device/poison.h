// Tells AddressSanitizer which parts of a block of host memory nothing may touch. In other builds
// it does nothing.
#pragma once

#include <cstddef>

#if defined(__SANITIZE_ADDRESS__)
#define OARLOCK_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define OARLOCK_ASAN
#endif
#endif

#ifdef OARLOCK_ASAN
#include <sanitizer/asan_interface.h>
#endif

namespace oarlock {

#ifdef OARLOCK_ASAN
constexpr bool kPoisonsMemory = true;
inline void poison(std::byte* start, size_t size) { ASAN_POISON_MEMORY_REGION(start, size); }
inline void unpoison(std::byte* start, size_t size) { ASAN_UNPOISON_MEMORY_REGION(start, size); }
#else
constexpr bool kPoisonsMemory = false;
inline void poison(std::byte*, size_t) {}
inline void unpoison(std::byte*, size_t) {}
#endif

}  // namespace oarlock
