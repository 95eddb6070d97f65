#include "backends/cuda/api.h"

#include <array>

#include "base/error.h"

namespace oarlock::cuda {
namespace {

gpu::Library load_driver() {
  gpu::Library library("OARLOCK_CUDA_LIBRARY", std::array<std::string, 1>{"libcuda.so.1"});
  int version = 0;
  if (decltype(Api::version)(library)(&version) == kSuccess && version < kOldestDriver) {
    fail(ErrorKind::kDevice, "{} is for CUDA {}.{}, and 12.0 is the oldest that will do",
         library.path(), version / 1000, version % 1000 / 10);
  }
  return library;
}

}  // namespace

const Api& api() {
  static const Api* const loaded = new Api{load_driver()};
  return *loaded;
}

int driver_version() { return get<int>(api().version); }

void check(const char* function, Status status) {
  if (status == kSuccess) return;
  const char* name = nullptr;
  const char* text = nullptr;
  api().error_name(status, &name);
  api().error_text(status, &text);
  if (!name || !text) fail(ErrorKind::kDevice, "{} failed with status {}", function, status);
  fail(ErrorKind::kDevice, "{} failed: {} ({})", function, text, name);
}

}  // namespace oarlock::cuda
