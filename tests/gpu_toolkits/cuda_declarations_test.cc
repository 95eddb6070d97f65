#include "backends/cuda/blas_api.h"
#include "backends/cuda/nvrtc.h"
#include "tests/gpu_toolkits/declarations.h"

#if __has_include(<cublasLt.h>) && __has_include(<cudaTypedefs.h>) && __has_include(<nvrtc.h>)
#include <cublasLt.h>
#include <cudaTypedefs.h>
#include <nvrtc.h>

#include <bit>

namespace oarlock::test {
namespace {

TEST(Declarations, CudaDriver) {
  using Table = cuda::Api;
  Declarations<Table> table;
  DECLARED(version, cuDriverGetVersion);
  DECLARED(initialize, cuInit);
  DECLARED(error_name, cuGetErrorName);
  DECLARED(error_text, cuGetErrorString);
  DECLARED(device_count, cuDeviceGetCount);
  DECLARED(device, cuDeviceGet);
  DECLARED(device_name, cuDeviceGetName);
  DECLARED(device_attribute, cuDeviceGetAttribute);
  DECLARED(device_memory, cuDeviceTotalMem);
  DECLARED(retain_context, cuDevicePrimaryCtxRetain);
  DECLARED(release_context, cuDevicePrimaryCtxRelease);
  DECLARED(push_context, cuCtxPushCurrent);
  DECLARED(pop_context, cuCtxPopCurrent);
  DECLARED(allocate, cuMemAlloc);
  DECLARED(free, cuMemFree);
  DECLARED(allocate_pinned, cuMemHostAlloc);
  DECLARED(free_pinned, cuMemFreeHost);
  DECLARED(pointer_attribute, cuPointerGetAttribute);
  DECLARED(upload, cuMemcpyHtoDAsync);
  DECLARED(download, cuMemcpyDtoHAsync);
  DECLARED(load_module, cuModuleLoadData);
  DECLARED(unload_module, cuModuleUnload);
  DECLARED(function, cuModuleGetFunction);
  DECLARED(launch, cuLaunchKernel);
  DECLARED(create_stream, cuStreamCreate);
  DECLARED(destroy_stream, cuStreamDestroy);
  DECLARED(finish_stream, cuStreamSynchronize);
  DECLARED(order_stream, cuStreamWaitEvent);
  DECLARED(create_event, cuEventCreate);
  DECLARED(destroy_event, cuEventDestroy);
  DECLARED(record_event, cuEventRecord);
  DECLARED(query_event, cuEventQuery);
  DECLARED(await_event, cuEventSynchronize);
  table.check<std::remove_pointer_t<PFN_cuEventElapsedTime_v2000>>(&Table::elapsed_time,
                                                                   "cuEventElapsedTime");
  DECLARED(begin_capture, cuStreamBeginCapture);
  DECLARED(end_capture, cuStreamEndCapture);
  DECLARED(create_graph, cuGraphCreate);
  DECLARED(destroy_graph, cuGraphDestroy);
  DECLARED(add_kernel, cuGraphAddKernelNode);
  DECLARED(add_child, cuGraphAddChildGraphNode);
  DECLARED(instantiate, cuGraphInstantiateWithFlags);
  DECLARED(update_kernel, cuGraphExecKernelNodeSetParams);
  DECLARED(update_child, cuGraphExecChildGraphNodeSetParams);
  DECLARED(launch_graph, cuGraphLaunch);
  DECLARED(destroy_executable, cuGraphExecDestroy);
  EXPECT_EQ(cuda::kSuccess, CUDA_SUCCESS);
  EXPECT_EQ(cuda::kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuda::kNotReady, CUDA_ERROR_NOT_READY);
  EXPECT_EQ(cuda::kSharedBytesPerBlock, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
  EXPECT_EQ(cuda::kMultiprocessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  EXPECT_EQ(cuda::kCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  EXPECT_EQ(cuda::kCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  EXPECT_EQ(cuda::kPointerDeviceOrdinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
  EXPECT_EQ(cuda::kStreamNonBlocking, CU_STREAM_NON_BLOCKING);
  EXPECT_EQ(cuda::kLegacyStream, std::bit_cast<uintptr_t>(CU_STREAM_LEGACY));
  EXPECT_EQ(cuda::kEventBlockingSync, CU_EVENT_BLOCKING_SYNC);
  EXPECT_EQ(cuda::kEventDisableTiming, CU_EVENT_DISABLE_TIMING);
  EXPECT_EQ(cuda::kCaptureThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  using Ours = cuda::KernelNodeParameters;
  using Theirs = CUDA_KERNEL_NODE_PARAMS;
  static_assert(sizeof(Ours) == sizeof(Theirs));
  static_assert(offsetof(Ours, grid) == offsetof(Theirs, gridDimX));
  static_assert(offsetof(Ours, block) == offsetof(Theirs, blockDimX));
  static_assert(offsetof(Ours, shared_bytes) == offsetof(Theirs, sharedMemBytes));
  static_assert(offsetof(Ours, arguments) == offsetof(Theirs, kernelParams));
  static_assert(offsetof(Ours, extra) == offsetof(Theirs, extra));
  static_assert(offsetof(Ours, kernel) == offsetof(Theirs, kern));
  static_assert(offsetof(Ours, context) == offsetof(Theirs, ctx));
}

TEST(Declarations, Nvrtc) {
  using Table = cuda::NvrtcApi;
  Declarations<Table> table;
  DECLARED(version, nvrtcVersion);
  DECLARED(error_text, nvrtcGetErrorString);
  DECLARED(architecture_count, nvrtcGetNumSupportedArchs);
  DECLARED(architectures, nvrtcGetSupportedArchs);
  DECLARED(create, nvrtcCreateProgram);
  DECLARED(destroy, nvrtcDestroyProgram);
  DECLARED(compile, nvrtcCompileProgram);
  DECLARED(log_size, nvrtcGetProgramLogSize);
  DECLARED(log, nvrtcGetProgramLog);
  DECLARED(cubin_size, nvrtcGetCUBINSize);
  DECLARED(cubin, nvrtcGetCUBIN);
  DECLARED(ptx_size, nvrtcGetPTXSize);
  DECLARED(ptx, nvrtcGetPTX);
}

TEST(Declarations, CublasLt) {
  namespace lt = cuda::lt;
  using Table = lt::Api;
  Declarations<Table> table;
  DECLARED(create, cublasLtCreate);
  DECLARED(destroy, cublasLtDestroy);
  DECLARED(error_text, cublasLtGetStatusString);
  DECLARED(create_description, cublasLtMatmulDescCreate);
  DECLARED(set_description, cublasLtMatmulDescSetAttribute);
  DECLARED(destroy_description, cublasLtMatmulDescDestroy);
  DECLARED(create_layout, cublasLtMatrixLayoutCreate);
  DECLARED(set_layout, cublasLtMatrixLayoutSetAttribute);
  DECLARED(destroy_layout, cublasLtMatrixLayoutDestroy);
  DECLARED(create_preference, cublasLtMatmulPreferenceCreate);
  DECLARED(set_preference, cublasLtMatmulPreferenceSetAttribute);
  DECLARED(destroy_preference, cublasLtMatmulPreferenceDestroy);
  DECLARED(choose, cublasLtMatmulAlgoGetHeuristic);
  DECLARED(multiply, cublasLtMatmul);
  EXPECT_EQ(lt::kFloat32, CUDA_R_32F);
  EXPECT_EQ(lt::kFloat64, CUDA_R_64F);
  EXPECT_EQ(lt::kComputeFloat32, CUBLAS_COMPUTE_32F);
  EXPECT_EQ(lt::kComputeFloat64, CUBLAS_COMPUTE_64F);
  EXPECT_EQ(lt::kTransposeA, CUBLASLT_MATMUL_DESC_TRANSA);
  EXPECT_EQ(lt::kTransposeB, CUBLASLT_MATMUL_DESC_TRANSB);
  EXPECT_EQ(lt::kBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
  EXPECT_EQ(lt::kBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
  EXPECT_EQ(lt::kWorkspaceBytes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  EXPECT_EQ(lt::kReductionSchemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
  EXPECT_EQ(lt::kAlignmentA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
  EXPECT_EQ(lt::kAlignmentB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
  EXPECT_EQ(lt::kAlignmentC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
  EXPECT_EQ(lt::kAlignmentD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
  EXPECT_EQ(lt::kImplementations, CUBLASLT_MATMUL_PREF_IMPL_MASK);
  EXPECT_EQ(lt::kReduceInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  EXPECT_EQ(lt::kInputTf32, CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32);
  static_assert(CUBLAS_OP_N == 0 && CUBLAS_OP_T == 1);
  using Theirs = cublasLtMatmulHeuristicResult_t;
  static_assert(sizeof(lt::Heuristic) == sizeof(Theirs));
  static_assert(offsetof(lt::Heuristic, workspace_bytes) == offsetof(Theirs, workspaceSize));
  static_assert(offsetof(lt::Heuristic, status) == offsetof(Theirs, state));
  EXPECT_TRUE(lt::api());
}

}  // namespace
}  // namespace oarlock::test
#else
TEST(Declarations, Cuda) { GTEST_SKIP() << "CUDA's headers are not installed"; }
#endif
