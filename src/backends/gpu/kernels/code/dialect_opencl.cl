// OpenCL C 1.2. dialect_cuda.cl defines the same names.
#pragma OPENCL FP_CONTRACT OFF

typedef long i64;
typedef ulong u64;

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_FLOAT64
#endif

#define ENTRY_POINT __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void run
// PoCL gives wrong results if a function that is handed local memory is not inlined. Oclgrind
// cannot run what forced inlining makes, and so is given this option.
#ifdef DO_NOT_FORCE_INLINING
#define FUNCTION static inline
#else
#define FUNCTION static inline __attribute__((always_inline))
#endif
#define GLOBAL __global
#define LOCAL __local __attribute__((aligned(16)))
#define LOCAL_POINTER __local
#define RESTRICT restrict
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
// The mask shows the compiler that it is not negative, so that dividing it is a shift.
#define THREAD ((int)get_local_id(0) & (THREADS - 1))
#define GROUP_IN_LAUNCH ((i64)get_group_id(0))

#define compare_and_swap atomic_cmpxchg
#define raise_to atomic_max
#define leading_zeros(x) ((int)clz((u64)(x)))
#define f32_of_bits(x) as_float((u32)(x))
#define f64_of_bits(x) as_double((u64)(x))
#define bits_of_f32 as_uint
#define bits_of_f64 as_ulong
// These round, and are never fused with an addition.
#define multiply_f32(a, b) ((a) * (b))
#define multiply_f64(a, b) ((a) * (b))
