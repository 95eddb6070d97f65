#include "backends/gpu/device/library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace oarlock::gpu {

Library::Library(const char* variable, std::span<const std::string> candidates) {
  const std::string chosen = environment_variable(variable);
  if (!chosen.empty()) candidates = {&chosen, 1};
  std::string first_failure;
  for (const std::string& candidate : candidates) {
    path_ = candidate;
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_) return;
    const char* failure = dlerror();  // NOLINT(concurrency-mt-unsafe): it is per thread.
    if (first_failure.empty()) first_failure = failure ? failure : candidate;
  }
  fail(ErrorKind::kDevice, "{} ({} {})", first_failure, variable,
       chosen.empty() ? "can give its path" : "names it");
}

void* Library::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (!address) fail(ErrorKind::kDevice, "{} is too old: it has no {}", path_, symbol);
  return address;
}

}  // namespace oarlock::gpu
