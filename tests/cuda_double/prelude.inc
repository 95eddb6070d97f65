// Makes CUDA C++ compile for the host. It includes no system header, to compile quickly.
#include "kernel_abi.h"

extern "C" {
__attribute__((visibility("default"))) cuda_double::HostKernel double_kernel;
}

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
// Blocks run one at a time.
#define __shared__ static
#define __constant__
#define __align__(n) __attribute__((aligned(n)))
#define __launch_bounds__(...)
#define threadIdx double_kernel.thread
#define blockIdx double_kernel.block
#define blockDim double_kernel.block_size
#define gridDim double_kernel.grid_size
#define __syncthreads() double_kernel.barrier()

// -fsanitize=thread makes the compiler call these at each load and store.
#define DOUBLE_UNWATCHED __attribute__((no_sanitize("thread")))
DOUBLE_UNWATCHED static void double_watch(void* at, unsigned long size, unsigned long alignment, bool is_write) {
  if ((unsigned long)at - double_kernel.memory_begin < double_kernel.memory_size)
    double_kernel.access((unsigned long)at, size, alignment, is_write);
}
#define DOUBLE_HOOKS(n) \
  DOUBLE_UNWATCHED void __tsan_read##n(void* at) { double_watch(at, n, n, false); } \
  DOUBLE_UNWATCHED void __tsan_write##n(void* at) { double_watch(at, n, n, true); } \
  DOUBLE_UNWATCHED void __tsan_unaligned_read##n(void* at) { double_watch(at, n, 1, false); } \
  DOUBLE_UNWATCHED void __tsan_unaligned_write##n(void* at) { double_watch(at, n, 1, true); }
extern "C" {
DOUBLE_HOOKS(1) DOUBLE_HOOKS(2) DOUBLE_HOOKS(4) DOUBLE_HOOKS(8) DOUBLE_HOOKS(16)
DOUBLE_UNWATCHED void __tsan_read_range(void* at, long size) { double_watch(at, size, 1, false); }
DOUBLE_UNWATCHED void __tsan_write_range(void* at, long size) { double_watch(at, size, 1, true); }
DOUBLE_UNWATCHED void __tsan_init() {}
DOUBLE_UNWATCHED void __tsan_func_entry(void*) {}
DOUBLE_UNWATCHED void __tsan_func_exit(void*) {}
}

#define DOUBLE_UNARY(name) \
  static inline float name(float x) { return __builtin_##name##f(x); } \
  static inline double name(double x) { return __builtin_##name(x); }
#define DOUBLE_BINARY(name) \
  static inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  static inline double name(double x, double y) { return __builtin_##name(x, y); }
namespace double_math {
DOUBLE_UNARY(acos) DOUBLE_UNARY(acosh) DOUBLE_UNARY(asin) DOUBLE_UNARY(asinh) DOUBLE_UNARY(atan)
DOUBLE_UNARY(atanh) DOUBLE_UNARY(ceil) DOUBLE_UNARY(cos) DOUBLE_UNARY(cosh) DOUBLE_UNARY(erf)
DOUBLE_UNARY(erfc) DOUBLE_UNARY(exp) DOUBLE_UNARY(exp2) DOUBLE_UNARY(expm1) DOUBLE_UNARY(fabs)
DOUBLE_UNARY(floor) DOUBLE_UNARY(log) DOUBLE_UNARY(log1p) DOUBLE_UNARY(log2) DOUBLE_UNARY(rint)
DOUBLE_UNARY(round) DOUBLE_UNARY(sin) DOUBLE_UNARY(sinh) DOUBLE_UNARY(sqrt) DOUBLE_UNARY(tan)
DOUBLE_UNARY(tanh) DOUBLE_UNARY(trunc)
DOUBLE_BINARY(atan2) DOUBLE_BINARY(copysign) DOUBLE_BINARY(fmax) DOUBLE_BINARY(fmin)
DOUBLE_BINARY(fmod) DOUBLE_BINARY(pow)
static inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
static inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }
template <class T> T min(T x, T y) { return y < x ? y : x; }
template <class T> T max(T x, T y) { return x < y ? y : x; }
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }
}
using namespace double_math;

static inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
static inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
static inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
static inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
static inline float __fmul_rn(float x, float y) { return x * y; }
static inline double __dmul_rn(double x, double y) { return x * y; }

// Threads change only at barriers.
template <class T, class U, class V> T atomicCAS(T* at, U expected, V value) {
  const T old = *at;
  if (old == (T)expected) *at = value;
  return old;
}
template <class T, class U> T atomicMax(T* at, U value) {
  const T old = *at;
  if (old < (T)value) *at = value;
  return old;
}
template <class T, class U> T atomicAdd(T* at, U value) {
  const T old = *at;
  *at = old + value;
  return old;
}

template <class T> constexpr int double_size = sizeof(T);
template <class T> constexpr int double_size<T*> = -1;

template <auto Kernel, class... Parameters>
int double_export(void (*)(Parameters...)) {
  ((double_kernel.parameter_sizes[double_kernel.parameter_count++] = double_size<Parameters>), ...);
  double_kernel.run_thread = [](void** arguments) {
    // Braces evaluate in order.
    struct Call {
      Call(Parameters... values) { Kernel(values...); }
    };
    Call{*(Parameters*)*arguments++...};
  };
  return 0;
}
