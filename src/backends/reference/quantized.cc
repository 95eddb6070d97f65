#include "program/primitives/quantized.h"

#include <algorithm>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"
#include "program/primitives/math.h"

namespace oarlock::reference {
namespace {

// Words are little-endian, so bit n of a row is in its byte n / 8 whatever their type.
size_t row_bytes(const Layout& words) { return words.dim(-1) * size_of(words.dtype); }

}  // namespace

void run_byte_matmul(const Operation&, const KernelArgs& args) {
  using prim::kByteGroup;
  const Layout& y = args.shapes.outputs[0];
  const int64_t depth = args.shapes.inputs[0].dim(-1);
  auto* target = args.out<uint32_t>();
  Shape batch(y.rank() - 2);
  do {
    const auto* a = args.in<uint8_t>(0) + broadcast_offset(args.shapes.inputs[0], batch, 2);
    const auto* b = args.in<int8_t>(1) + broadcast_offset(args.shapes.inputs[1], batch, 4);
    for (int64_t m = 0; m < y.dim(-2); ++m) {
      args.parallel.check_stop();
      for (int64_t n = 0; n < y.dim(-1); ++n) {
        const int8_t* column = b + packed_offset(depth / kByteGroup, 0, n) * kByteGroup;
        uint32_t sum = 0;
        for (int64_t k = 0; k < depth; ++k) {
          const int64_t within = k % kByteGroup;
          sum += a[m * depth + k] * column[(k - within) * prim::kPanelWidth + within];
        }
        *target++ = sum;
      }
    }
  } while (next_index(batch, {y.shape.data(), batch.size()}));
}

void run_pack_digits(const Operation& op, const KernelArgs& args) {
  const prim::DigitPacking packing(op.attributes);
  const Layout& words = args.shapes.outputs[0];
  const int64_t length = args.shapes.inputs[0].dim(-1);
  std::fill_n(args.out<uint8_t>(), words.bytes(), 0);
  for (int64_t row = 0; row < words.count(0, words.rank() - 1); ++row) {
    const uint8_t* digits = args.in<uint8_t>(0) + row * length;
    uint8_t* bytes = args.out<uint8_t>() + row * row_bytes(words);
    for (int64_t first = 0, bit = 0; first < length; first += packing.group) {
      int64_t number = 0;
      for (int64_t i = std::min(first + packing.group, length); i-- > first;) {
        if (digits[i] >= packing.radix) {
          fail(ErrorKind::kInput, "code {} is not below {}", digits[i], packing.radix);
        }
        number = number * packing.radix + digits[i];
      }
      for (int64_t i = 0; i < packing.bits; ++i, ++bit) {
        bytes[bit / 8] |= (number >> i & 1) << (bit % 8);
      }
    }
  }
}

void run_unpack_digits(const Operation& op, const KernelArgs& args) {
  const prim::DigitPacking packing(op.attributes);
  const Layout& words = args.shapes.inputs[0];
  const int64_t length = args.shapes.dims[0];
  for (int64_t row = 0; row < words.count(0, words.rank() - 1); ++row) {
    const uint8_t* bytes = args.in<uint8_t>(0) + row * row_bytes(words);
    uint8_t* digits = args.out<uint8_t>() + row * length;
    for (int64_t first = 0, bit = 0; first < length; first += packing.group) {
      int64_t number = 0;
      for (int64_t i = 0; i < packing.bits; ++i, ++bit) {
        number |= int64_t{bytes[bit / 8] >> (bit % 8) & 1} << i;
      }
      int64_t rest = number;
      for (int64_t i = first; i < first + packing.group; ++i, rest /= packing.radix) {
        if (i < length) digits[i] = static_cast<uint8_t>(rest % packing.radix);
      }
      if (rest != 0) {
        fail(ErrorKind::kInput, "the packed number {} has more than {} digits of radix {}", number,
             packing.group, packing.radix);
      }
    }
  }
}

}  // namespace oarlock::reference
