#include "core/spare_bits.h"

namespace oarlock {
namespace {

// The bitwise OR of them all. Lanes of a fixed count let the compiler use vectors.
uint8_t bits_set_in(std::span<const uint8_t> bytes) {
  uint8_t lanes[32] = {};
  for (; bytes.size() >= sizeof(lanes); bytes = bytes.subspan(sizeof(lanes))) {
    for (size_t i = 0; i < sizeof(lanes); ++i) lanes[i] |= bytes[i];
  }
  uint8_t seen = 0;
  for (const uint8_t byte : lanes) seen |= byte;
  for (const uint8_t byte : bytes) seen |= byte;
  return seen;
}

}  // namespace

Tensor without_spare_bits(Tensor tensor) {
  const bool is_bool = tensor.dtype() == DType::kBool;
  if (!is_bool && info_of(tensor.dtype()).bits >= 8) return tensor;
  const unsigned mask = is_bool ? 1U : (1U << info_of(tensor.dtype()).bits) - 1;
  if (tensor.layout.is_dense()) {
    if (bits_set_in({tensor.data<uint8_t>(), tensor.layout.bytes()}) <= mask) return tensor;
  }
  Tensor copy = tensor.clone();
  for (uint8_t& byte : std::span(copy.data<uint8_t>(), copy.count())) {
    byte = is_bool ? byte != 0 : byte & mask;
  }
  return copy;
}

}  // namespace oarlock
