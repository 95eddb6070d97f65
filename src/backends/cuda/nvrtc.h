// CUDA's run-time compiler, which needs neither a GPU nor a driver. Thread-safe.
#pragma once

#include <string>

#include "backends/gpu/device/library.h"

namespace oarlock::cuda {

struct NvrtcApi {
  using Program = struct OpaqueProgram*;

  gpu::Library library;
  gpu::Symbol<"nvrtcVersion", int(int*, int*)> version{library};
  gpu::Symbol<"nvrtcGetErrorString", const char*(int)> error_text{library};
  gpu::Symbol<"nvrtcGetNumSupportedArchs", int(int*)> architecture_count{library};
  gpu::Symbol<"nvrtcGetSupportedArchs", int(int*)> architectures{library};
  gpu::Symbol<"nvrtcCreateProgram",
              int(Program*, const char*, const char*, int, const char* const*, const char* const*)>
      create{library};
  gpu::Symbol<"nvrtcDestroyProgram", int(Program*)> destroy{library};
  gpu::Symbol<"nvrtcCompileProgram", int(Program, int, const char* const*)> compile{library};
  gpu::Symbol<"nvrtcGetProgramLogSize", int(Program, size_t*)> log_size{library};
  gpu::Symbol<"nvrtcGetProgramLog", int(Program, char*)> log{library};
  gpu::Symbol<"nvrtcGetCUBINSize", int(Program, size_t*)> cubin_size{library};
  gpu::Symbol<"nvrtcGetCUBIN", int(Program, char*)> cubin{library};
  gpu::Symbol<"nvrtcGetPTXSize", int(Program, size_t*)> ptx_size{library};
  gpu::Symbol<"nvrtcGetPTX", int(Program, char*)> ptx{library};
};

// Loads it, or throws a device error that says how to install it.
const NvrtcApi& nvrtc_api();

// For a compute capability such as 90: "sm_90", or for a GPU that is newer than the compiler the
// closest "compute_NN", which the driver translates.
std::string architecture_for(int capability);

// The compiler's version and the options that compile() gives it.
std::string compiler_identity(const std::string& architecture);

// What cuModuleLoadData takes. Failing is a device error with the log.
std::string compile(const std::string& source, const std::string& architecture);

}  // namespace oarlock::cuda
