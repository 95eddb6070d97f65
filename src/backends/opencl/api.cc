#include "backends/opencl/api.h"

#include <array>
#include <string>
#include <string_view>

#include "base/error.h"

namespace oarlock::opencl {
namespace {

// Those that depend on the device or its driver. CLBlast passes them on.
std::string status_text(Status status) {
  switch (status) {
    // clang-format off
    case kAllocationFailure: return "CL_MEM_OBJECT_ALLOCATION_FAILURE";
    case kOutOfResources: return "CL_OUT_OF_RESOURCES";
    case kOutOfHostMemory: return "CL_OUT_OF_HOST_MEMORY";
    case -11: return "CL_BUILD_PROGRAM_FAILURE";
    case -14: return "CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST";
    case -36: return "CL_INVALID_COMMAND_QUEUE";
    case -51: return "CL_INVALID_ARG_SIZE";
    case -54: return "CL_INVALID_WORK_GROUP_SIZE";
    case -55: return "CL_INVALID_WORK_ITEM_SIZE";
    case -61: return "CL_INVALID_BUFFER_SIZE";
    case -63: return "CL_INVALID_GLOBAL_WORK_SIZE";
    default: return fmt::format("status {}", status);
      // clang-format on
  }
}

}  // namespace

void fail_call(const char* function, Status status) {
  fail(ErrorKind::kDevice, "{}{} failed with {}{}",
       is_out_of_memory(status) ? "out of memory or other resources: " : "", function,
       status_text(status),
       std::string_view(function).starts_with("CLBlast")
           ? "; OARLOCK_GPU_BLAS=0 does without CLBlast"
           : "");
}

const Api& api() {
  static const Api* const loaded = new Api{
      {"OARLOCK_OPENCL_LIBRARY", std::array<std::string, 2>{"libOpenCL.so.1", "libOpenCL.so"}}};
  return *loaded;
}

const BlastApi* blast_api() {
  static const BlastApi* const loaded = gpu::load_optional<BlastApi>(
      "OARLOCK_CLBLAST_LIBRARY", std::array<std::string, 2>{"libclblast.so.1", "libclblast.so"});
  return loaded;
}

}  // namespace oarlock::opencl
