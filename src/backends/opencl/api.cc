#include "backends/opencl/api.h"

#include <array>

#include "base/error.h"

namespace oarlock::opencl {

void fail_call(const char* function, Status status) {
  fail(ErrorKind::kDevice, "{}{} failed with status {}",
       is_out_of_memory(status) ? "out of memory or other resources: " : "", function, status);
}

const Api& api() {
  static const Api* const loaded = new Api{
      {"OARLOCK_OPENCL_LIBRARY", std::array<std::string, 2>{"libOpenCL.so.1", "libOpenCL.so"}}};
  return *loaded;
}

const BlastApi* blast_api() {
  static const BlastApi* const loaded = []() -> const BlastApi* {
    try {
      return new BlastApi{{"OARLOCK_CLBLAST_LIBRARY",
                           std::array<std::string, 2>{"libclblast.so.1", "libclblast.so"}}};
    } catch (const Error&) {
      return nullptr;
    }
  }();
  return loaded;
}

}  // namespace oarlock::opencl
