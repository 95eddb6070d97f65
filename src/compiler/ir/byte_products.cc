#include "compiler/ir/byte_products.h"

#include "program/primitives/integer.h"
#include "program/primitives/math.h"
#include "program/primitives/quantized.h"

namespace oarlock::ir {
namespace {

Val zero_points_of(Builder& b, const Codes& codes) {
  return codes.zero_points ? codes.zero_points : b.scalar(codes.values->dtype(), 0);
}

Val flat(Builder& b, Val values) { return b.reshape(values, {values->type.count()}); }

}  // namespace

bool builds_for_cpu(const Builder& b) {
  const Module& module = b.module();
  const int32_t marked = b.on_device == kUnmarked ? module.default_device : b.on_device;
  const Support supports = module.targets[module.is_placed ? b.device : marked].supports;
  return !supports || supports({&prim::kIntegerMatMul, {}}, {}, {});
}

Val signed_codes(Builder& b, Val codes) {
  if (codes->dtype() == DType::kInt8) return codes;
  return b.cast(b.sub(b.cast(codes, DType::kFloat32), 128), DType::kInt8);
}

Val pack_bytes(Builder& b, Val matrix) {
  const Dim groups = ceil_div(matrix->dim(-2), prim::kByteGroup);
  const Dim panels = ceil_div(matrix->dim(-1), prim::kPanelWidth);
  Dims after(matrix->rank() - 2, 0);
  after.insert(after.end(), {groups * prim::kByteGroup - matrix->dim(-2),
                             panels * prim::kPanelWidth - matrix->dim(-1)});
  Dims shape(matrix->shape().begin(), matrix->shape().end() - 2);
  shape.insert(shape.end(), {groups, prim::kByteGroup, panels, prim::kPanelWidth});
  Val padded = b.pad(matrix, Dims(matrix->rank(), 0), after);
  return b.move_axis(b.move_axis(b.reshape(padded, shape), -2, -4), -2, -1);
}

Val signed_zero_points(Builder& b, const Codes& codes) {
  return flat(b, signed_codes(b, zero_points_of(b, codes)));
}

Vals integer_operands(Builder& b, const Codes& x, Val packed, Val zero_points, Val scales) {
  Vals inputs{x.values, packed, b.reshape(zero_points_of(b, x), {}),
              b.cast(zero_points, DType::kInt32), b.scalar(DType::kInt32, 0)};
  if (scales) inputs.push_back(flat(b, scales));
  return inputs;
}

Val integer_matmul(Builder& b, const Codes& x, const Codes& weights, Val scales) {
  Val packed = pack_bytes(b, signed_codes(b, weights.values));
  Vals inputs = integer_operands(b, x, packed, signed_zero_points(b, weights), scales);
  return b.apply(prim::kIntegerMatMul, std::move(inputs),
                 {{"dtype", as_attribute(scales ? DType::kFloat32 : DType::kInt32)}},
                 {weights.values->dim(-2), weights.values->dim(-1)});
}

}  // namespace oarlock::ir
