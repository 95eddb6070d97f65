// CUDA C++, for NVRTC without headers. dialect_opencl.cl defines the same names.
typedef long long i64;
typedef unsigned long long u64;

#define HAS_FLOAT64

#define ENTRY_POINT extern "C" __global__ __launch_bounds__(THREADS) void run
#define FUNCTION __device__ __forceinline__
#define GLOBAL
#define LOCAL __shared__ __align__(16)
#define LOCAL_POINTER
#define RESTRICT __restrict__
#define BARRIER() __syncthreads()
#define THREAD ((int)threadIdx.x)
#define GROUP_IN_LAUNCH ((i64)blockIdx.x)

#define compare_and_swap atomicCAS
#define raise_to atomicMax
#define leading_zeros(x) __clzll((i64)(x))
#define f32_of_bits(x) __uint_as_float((u32)(x))
#define f64_of_bits(x) __longlong_as_double((i64)(x))
#define bits_of_f32 __float_as_uint
#define bits_of_f64(x) ((u64)__double_as_longlong(x))
// These round, and are never fused with an addition.
#define multiply_f32 __fmul_rn
#define multiply_f64 __dmul_rn
