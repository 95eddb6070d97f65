#include "tests/refusals.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>

namespace oarlock::testing {
namespace {

std::atomic<Refusals::Rule> rule{nullptr};

bool is_refused(size_t bytes) {
  const Refusals::Rule refuses = rule;
  return refuses && refuses(bytes);
}

}  // namespace

Refusals::Refusals(Rule refuses) { rule = refuses; }
Refusals::~Refusals() { rule = nullptr; }

// The linker's --wrap sends the calls here.
extern "C" {

int __real_posix_memalign(void** memory, size_t alignment, size_t bytes);
void* __real_mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset);

int __wrap_posix_memalign(void** memory, size_t alignment, size_t bytes) {
  return is_refused(bytes) ? ENOMEM : __real_posix_memalign(memory, alignment, bytes);
}

void* __wrap_mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) {
  if ((flags & MAP_ANONYMOUS) == 0 || !is_refused(bytes))
    return __real_mmap(address, bytes, protection, flags, file, offset);
  errno = ENOMEM;
  return MAP_FAILED;
}

}  // extern "C"

}  // namespace oarlock::testing
