#include "program/primitives/quantized.h"

#include <bit>
#include <climits>

#include "base/text.h"
#include "program/primitives/math.h"

namespace oarlock::prim {
namespace {

using Types = std::vector<Type>;

constexpr BlockFormat kBlockFormats[] = {
    {"gguf:q1_0", 128, 18},    {"gguf:q2_0", 64, 18},   {"gguf:q4_0", 32, 18},
    {"gguf:q4_1", 32, 20},     {"gguf:q5_0", 32, 22},   {"gguf:q5_1", 32, 24},
    {"gguf:q8_0", 32, 34},     {"gguf:q8_1", 32, 36},   {"gguf:q2_k", 256, 84},
    {"gguf:q3_k", 256, 110},   {"gguf:q4_k", 256, 144}, {"gguf:q5_k", 256, 176},
    {"gguf:q6_k", 256, 210},   {"gguf:q8_k", 256, 292}, {"gguf:iq4_nl", 32, 18},
    {"gguf:iq4_xs", 256, 136}, {"gguf:tq1_0", 256, 54}, {"gguf:tq2_0", 256, 66},
    {"gguf:mxfp4", 32, 17},    {"gguf:nvfp4", 64, 36},
};

void require_dtype(const Type& type, DType dtype) {
  if (type.dtype != dtype) {
    fail(ErrorKind::kModel, "expected {}, not {}", name_of(dtype), name_of(type.dtype));
  }
}

Types infer_byte_matmul(ShapeContext& c) {
  c.require_inputs(2, 2);
  c.require_dims(1);
  c.require_rank(0, 2, INT_MAX, "the left operand");
  c.require_rank(1, 4, INT_MAX, "the packed right operand");
  const Type& a = c.input(0);
  const Type& b = c.input(1);
  require_dtype(a, DType::kUInt8);
  require_dtype(b, DType::kInt8);
  if (b.dim(-2) != kPanelWidth || b.dim(-1) != kByteGroup) {
    fail(ErrorKind::kModel, "{} is not a packed matrix", to_string(b));
  }
  c.require_at_most(0, c.dims[0], "size {1} is negative");
  c.require_equal(b.dim(-4), ceil_div(c.dims[0], kPanelWidth), "there are {} panels instead of {}");
  c.require_equal(a.dim(-1), b.dim(-3) * kByteGroup, "cannot multiply {} columns by {} rows");
  Dims shape = c.broadcast_shapes({a.shape.begin(), a.shape.end() - 2},
                                  {b.shape.begin(), b.shape.end() - 4});
  shape.insert(shape.end(), {a.dim(-2), c.dims[0]});
  return {Type::tensor(DType::kInt32, shape)};
}

Types infer_pack_digits(ShapeContext& c) {
  c.require_inputs(1, 1);
  c.require_rank(0, 1, INT_MAX, "the input");
  require_dtype(c.input(0), DType::kUInt8);
  Type words = Type::tensor(c.attributes.dtype("dtype"), c.input(0).shape);
  words.shape.back() = DigitPacking(c.attributes).words(words.shape.back(), words.dtype);
  return {words};
}

Types infer_unpack_digits(ShapeContext& c) {
  c.require_inputs(1, 1);
  c.require_rank(0, 1, INT_MAX, "the input");
  c.require_dims(1);
  const Type& words = c.input(0);
  c.require_at_most(0, c.dims[0], "the count {1} is negative");
  c.require_equal(words.dim(-1), DigitPacking(c.attributes).words(c.dims[0], words.dtype),
                  "there are {} packed words, but the count needs {}");
  Type digits = Type::tensor(DType::kUInt8, words.shape);
  digits.shape.back() = c.dims[0];
  return {digits};
}

Types infer_decode_blocks(ShapeContext& c) {
  c.require_inputs(1, 1);
  c.require_rank(0, 2, 2, "the blocks");
  require_dtype(c.input(0), DType::kUInt8);
  const BlockFormat& format = block_format(c.attributes.text("format"));
  c.require_equal(c.input(0).dim(1), format.bytes, "a block has {} bytes instead of {}");
  return {Type::tensor(DType::kFloat32, {c.input(0).dim(0), format.elements})};
}

}  // namespace

DigitPacking::DigitPacking(const Attributes& attributes)
    : radix(attributes.integer("radix")), group(attributes.integer("group")) {
  bool fits = radix >= 2 && radix <= 256 && group >= 1;
  int64_t numbers = 1;
  for (int64_t i = 0; i < group && fits; ++i) {
    fits = !__builtin_mul_overflow(numbers, radix, &numbers);
  }
  if (!fits) fail(ErrorKind::kModel, "cannot pack groups of {} digits of radix {}", group, radix);
  bits = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(numbers - 1)));
}

Dim DigitPacking::words(const Dim& count, DType word) const {
  if (word != DType::kUInt8 && word != DType::kUInt32) {
    fail(ErrorKind::kModel, "packed words are uint8 or uint32, not {}", name_of(word));
  }
  return ceil_div(ceil_div(count, group) * bits, info_of(word).bits);
}

const BlockFormat& block_format(std::string_view name) {
  for (const BlockFormat& format : kBlockFormats) {
    if (format.name == name) return format;
  }
  fail(ErrorKind::kModel, "the block format '{}' is not supported; these are: {}", name,
       join(kBlockFormats, ", ", [](const BlockFormat& format) { return format.name; }));
}

const Primitive kByteMatMul{"byte_matmul", infer_byte_matmul};
const Primitive kPackDigits{"pack_digits", infer_pack_digits, kMayFail};
const Primitive kUnpackDigits{"unpack_digits", infer_unpack_digits, kMayFail};
const Primitive kDecodeBlocks{"decode_blocks", infer_decode_blocks};

}  // namespace oarlock::prim
