#include "backends/opencl/api.h"
#include "tests/expect_error.h"
#include "tests/gpu_toolkits/declarations.h"

#if __has_include(<CL/cl.h>) && __has_include(<clblast_c.h>)
#define CL_TARGET_OPENCL_VERSION 120
#include <clblast_c.h>

namespace oarlock::test {
namespace {

TEST(Declarations, OpenCl) {
  using Table = opencl::Api;
  Declarations<Table> table;
  DECLARED(platforms, clGetPlatformIDs);
  DECLARED(platform_info, clGetPlatformInfo);
  DECLARED(devices, clGetDeviceIDs);
  DECLARED(device_info, clGetDeviceInfo);
  DECLARED(create_context, clCreateContext);
  DECLARED(release_context, clReleaseContext);
  DECLARED(create_queue, clCreateCommandQueue);
  DECLARED(release_queue, clReleaseCommandQueue);
  DECLARED(flush, clFlush);
  DECLARED(finish, clFinish);
  DECLARED(create_buffer, clCreateBuffer);
  DECLARED(release_buffer, clReleaseMemObject);
  DECLARED(migrate, clEnqueueMigrateMemObjects);
  DECLARED(map, clEnqueueMapBuffer);
  DECLARED(unmap, clEnqueueUnmapMemObject);
  DECLARED(write, clEnqueueWriteBuffer);
  DECLARED(read, clEnqueueReadBuffer);
  DECLARED(program_from_source, clCreateProgramWithSource);
  DECLARED(program_from_binary, clCreateProgramWithBinary);
  DECLARED(build, clBuildProgram);
  DECLARED(program_info, clGetProgramInfo);
  DECLARED(build_info, clGetProgramBuildInfo);
  DECLARED(release_program, clReleaseProgram);
  DECLARED(create_kernel, clCreateKernel);
  DECLARED(release_kernel, clReleaseKernel);
  DECLARED(set_argument, clSetKernelArg);
  DECLARED(launch, clEnqueueNDRangeKernel);
  DECLARED(marker, clEnqueueMarkerWithWaitList);
  DECLARED(barrier, clEnqueueBarrierWithWaitList);
  DECLARED(wait, clWaitForEvents);
  DECLARED(event_info, clGetEventInfo);
  DECLARED(event_time, clGetEventProfilingInfo);
  DECLARED(release_event, clReleaseEvent);
  EXPECT_EQ(opencl::kSuccess, CL_SUCCESS);
  EXPECT_EQ(opencl::kAllocationFailure, CL_MEM_OBJECT_ALLOCATION_FAILURE);
  EXPECT_EQ(opencl::kOutOfResources, CL_OUT_OF_RESOURCES);
  EXPECT_EQ(opencl::kOutOfHostMemory, CL_OUT_OF_HOST_MEMORY);
  EXPECT_EQ(opencl::kComplete, CL_COMPLETE);
  EXPECT_EQ(opencl::kTypeCpu, CL_DEVICE_TYPE_CPU);
  EXPECT_EQ(opencl::kTypeGpu, CL_DEVICE_TYPE_GPU);
  EXPECT_EQ(opencl::kTypeAll, CL_DEVICE_TYPE_ALL);
  EXPECT_EQ(opencl::kCorrectlyRoundedDivideSqrt, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT);
  EXPECT_EQ(opencl::kQueueProfiling, CL_QUEUE_PROFILING_ENABLE);
  EXPECT_EQ(opencl::kMemoryReadWrite, CL_MEM_READ_WRITE);
  EXPECT_EQ(opencl::kMemoryAllocateOnHost, CL_MEM_ALLOC_HOST_PTR);
  EXPECT_EQ(opencl::kMapReadWrite, CL_MAP_READ | CL_MAP_WRITE);
  EXPECT_EQ(opencl::kMigrateUndefined, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED);
  EXPECT_EQ(opencl::kContextPlatform, CL_CONTEXT_PLATFORM);
  EXPECT_EQ(opencl::kPlatformVersion, CL_PLATFORM_VERSION);
  EXPECT_EQ(opencl::kPlatformName, CL_PLATFORM_NAME);
  EXPECT_EQ(opencl::kDeviceType, CL_DEVICE_TYPE);
  EXPECT_EQ(opencl::kDeviceComputeUnits, CL_DEVICE_MAX_COMPUTE_UNITS);
  EXPECT_EQ(opencl::kDeviceGroupSize, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  EXPECT_EQ(opencl::kDeviceLargestAllocation, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  EXPECT_EQ(opencl::kDeviceFloatConfig, CL_DEVICE_SINGLE_FP_CONFIG);
  EXPECT_EQ(opencl::kDeviceMemorySize, CL_DEVICE_GLOBAL_MEM_SIZE);
  EXPECT_EQ(opencl::kDeviceLocalSize, CL_DEVICE_LOCAL_MEM_SIZE);
  EXPECT_EQ(opencl::kDeviceAvailable, CL_DEVICE_AVAILABLE);
  EXPECT_EQ(opencl::kDeviceHasCompiler, CL_DEVICE_COMPILER_AVAILABLE);
  EXPECT_EQ(opencl::kDeviceName, CL_DEVICE_NAME);
  EXPECT_EQ(opencl::kDriverVersion, CL_DRIVER_VERSION);
  EXPECT_EQ(opencl::kDeviceVersion, CL_DEVICE_VERSION);
  EXPECT_EQ(opencl::kProgramBinarySizes, CL_PROGRAM_BINARY_SIZES);
  EXPECT_EQ(opencl::kProgramBinaries, CL_PROGRAM_BINARIES);
  EXPECT_EQ(opencl::kProgramBuildLog, CL_PROGRAM_BUILD_LOG);
  EXPECT_EQ(opencl::kEventStatus, CL_EVENT_COMMAND_EXECUTION_STATUS);
  EXPECT_EQ(opencl::kProfilingEnd, CL_PROFILING_COMMAND_END);
}

TEST(Declarations, OpenClStatusesAreNamed) {
#define NAMED(status) \
  EXPECT_ERROR(opencl::fail_call("f", status), kDevice, "f failed with " #status)
  NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE);
  NAMED(CL_OUT_OF_RESOURCES);
  NAMED(CL_OUT_OF_HOST_MEMORY);
  NAMED(CL_BUILD_PROGRAM_FAILURE);
  NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  NAMED(CL_INVALID_COMMAND_QUEUE);
  NAMED(CL_INVALID_ARG_SIZE);
  NAMED(CL_INVALID_WORK_GROUP_SIZE);
  NAMED(CL_INVALID_WORK_ITEM_SIZE);
  NAMED(CL_INVALID_BUFFER_SIZE);
  NAMED(CL_INVALID_GLOBAL_WORK_SIZE);
  EXPECT_ERROR(opencl::fail_call(decltype(opencl::BlastApi::gemm)::kName, -1011), kDevice,
               "status -1011; OARLOCK_GPU_BLAS=0");
}

TEST(Declarations, ClBlast) {
  using Table = opencl::BlastApi;
  Declarations<Table> table;
  DECLARED(gemm, CLBlastSgemm);
  DECLARED(batched_gemm, CLBlastSgemmStridedBatched);
  EXPECT_EQ(opencl::kRowMajor, CLBlastLayoutRowMajor);
  EXPECT_EQ(opencl::kAsStored, CLBlastTransposeNo);
  EXPECT_EQ(opencl::kTransposed, CLBlastTransposeYes);
}

}  // namespace
}  // namespace oarlock::test
#else
TEST(Declarations, OpenCl) {
  GTEST_SKIP() << "the headers of OpenCL and CLBlast are not installed";
}
#endif
