// Primitives on quantised and bit-packed data. Scaling and zero points are left to Map.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// Processors multiply bytes in groups of this many along the depth of a matrix product.
constexpr int64_t kByteGroup = 4;

// (a: uint8 [..., M, K], b: int8 [..., ceil(N / 16), K / 4, 16, 4]) -> int32 [..., M, N]; dims: N.
// The exact product, whose sums wrap. The leading axes broadcast, and K is a multiple of 4. b holds
// element [k][n] of a matrix at [n / 16][k / 4][n % 16][k % 4].
extern const Primitive kByteMatMul;

// How digits are packed: each `group` of them forms a number in base `radix`, least significant
// first, and the numbers follow each other `bits` wide, starting from the lowest bit of a word.
struct DigitPacking {
  // From the attributes `radix` and `group`. Numbers of more than 63 bits are a model error.
  explicit DigitPacking(const Attributes& attributes);

  // How many words of that type hold `count` digits.
  Dim words(const Dim& count, DType word) const;

  int64_t radix;
  int64_t group;
  int64_t bits = 0;
};

// (digits: uint8 [..., N]) -> [..., words]; radix; group; dtype: uint8 or uint32. A digit that is
// not below the radix is an input error.
extern const Primitive kPackDigits;

// (words: uint8 or uint32 [..., words]) -> uint8 [..., N]; radix; group; dims: N. A number that is
// too large for its digits is an input error.
extern const Primitive kUnpackDigits;

// A layout of quantised blocks, as in GGUF files.
struct BlockFormat {
  std::string_view name;  // "gguf:q4_0".
  int64_t elements;
  int64_t bytes;
};

// An unknown name is a model error that lists the known ones.
const BlockFormat& block_format(std::string_view name);

// (blocks: uint8 [B, bytes]) -> float32 [B, elements]; format.
extern const Primitive kDecodeBlocks;

}  // namespace oarlock::prim
