// What every kernel starts with. The host defines SIDE, AXES and the buffers: see source.cc.
//
// A loop with a barrier in it is written so that it runs at least once. A compiler for CPUs copies
// all the code that follows a barrier which might be skipped, and takes many times as long.
#define THREADS (SIDE * SIDE)
#define UNROLL _Pragma("unroll")

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef float f32;
#ifdef HAS_FLOAT64
typedef double f64;
#endif

#define I64_MAX ((i64)0x7fffffffffffffff)
#define F32_INFINITY f32_of_bits(0x7f800000)
#define F32_NAN f32_of_bits(0x7fc00000)

// The value whose bits are the low ones of an integer.
#define OF_BITS(type, bits) OF_BITS_EXPANDED(type, bits)
#define OF_BITS_EXPANDED(type, bits) type##_of_bits(bits)
#define i8_of_bits (i8)
#define u8_of_bits (u8)
#define i16_of_bits (i16)
#define u16_of_bits (u16)
#define i32_of_bits (i32)
#define u32_of_bits (u32)
#define i64_of_bits (i64)
#define u64_of_bits (u64)

// NaN if either is.
#define LEAST(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define GREATEST(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))

// For a kernel that computes on T: the type in which that wraps, and a * b + c.
#if defined(IS_FLOAT) && IS_FLOAT
#define WRAPPING T
#define MULTIPLY_ADD fma
#else
#define WRAPPING u64
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

// A source defines Arguments, all of whose fields are i64, and then writes KERNEL { BIND_BUFFERS
// ... }. Its body has `arg`, `fault` and the buffers by their names. launch.h has the convention.
#define KERNEL            \
  typedef struct {        \
    i64 offsets[BUFFERS]; \
    i64 first_group;      \
    Arguments arguments;  \
    i64 tag;              \
  } Launch;               \
  ENTRY_POINT(PARAMETERS const Launch launch, GLOBAL Fault* fault)
#define BIND(type, name, number) \
  GLOBAL type* RESTRICT const name = (GLOBAL type*)(buffer##number + launch.offsets[number])
#define arg launch.arguments
#define GROUP (launch.first_group + GROUP_IN_LAUNCH)
#define ITEM (GROUP * THREADS + THREAD)

typedef struct {
  i32 tag;
  i32 unused;
  i64 values[3];
} Fault;

FUNCTION void report(GLOBAL Fault* fault, i64 tag, i64 first, i64 second, i64 third) {
  if (compare_and_swap(&fault->tag, 0, (i32)tag) != 0) return;
  fault->values[0] = first;
  fault->values[1] = second;
  fault->values[2] = third;
}

// `index` in [0, size), from one in [-size, size). Any other is reported, and gives -1.
FUNCTION i64 checked_index(i64 index, i64 size, GLOBAL Fault* fault, i64 tag) {
  if (index >= -size && index < size) return index < 0 ? index + size : index;
  report(fault, tag, index, size, 0);
  return -1;
}

FUNCTION i64 smaller(i64 a, i64 b) { return a < b ? a : b; }
FUNCTION i64 larger(i64 a, i64 b) { return a > b ? a : b; }
FUNCTION i64 within(i64 x, i64 low, i64 high) { return smaller(larger(x, low), high); }

// For a >= 0 and b > 0. Positions have 64 bits, so one build serves tensors of any size. Only
// dividing them is dear on a GPU, so that is done in 32 bits whenever they fit.
FUNCTION i64 quotient(i64 a, i64 b) {
  if ((a | b) >> 32 == 0) return (u32)a / (u32)b;
  return (i64)((u64)a / (u64)b);
}

// Takes the innermost coordinate off a row-major position.
FUNCTION i64 peel(i64* position, i64 size) {
  const i64 whole = *position;
  *position = quotient(whole, size);
  return whole - *position * size;
}

// Loops over several operands, innermost first: see nest.h.
#define NEST(operands)       \
  struct {                   \
    i64 rank;                \
    struct {                 \
      i64 size;              \
      i64 strides[operands]; \
    } axes[AXES];            \
  }

// Declares `at`, the offset of each operand at a position in the nest. It is unrolled because
// arguments that are indexed by a variable may be copied to slow memory.
#define LOCATE(at, operands, nest, position)                               \
  i64 at[operands];                                                        \
  {                                                                        \
    i64 rest_ = (position);                                                \
    UNROLL for (int i_ = 0; i_ < (operands); ++i_) at[i_] = 0;             \
    UNROLL for (int axis_ = 0; axis_ < AXES; ++axis_) {                    \
      if (axis_ < (nest).rank) {                                           \
        const bool is_last_ = axis_ + 1 == AXES || axis_ + 1 == (nest).rank; \
        const i64 index_ = is_last_ ? rest_ : peel(&rest_, (nest).axes[axis_].size); \
        UNROLL for (int i_ = 0; i_ < (operands); ++i_) {                   \
          at[i_] += index_ * (nest).axes[axis_].strides[i_];               \
        }                                                                  \
      }                                                                    \
    }                                                                      \
  }
