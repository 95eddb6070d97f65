#include "program/primitives/random.h"

namespace oarlock::prim {
namespace {

std::vector<Type> infer_random(ShapeContext& c) {
  c.require_inputs(0, 0);
  const DType dtype = c.attributes.dtype("dtype");
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64) {
    fail(ErrorKind::kModel, "random numbers are floats, not {}", name_of(dtype));
  }
  for (const Dim& size : c.dims) c.require_at_most(0, size, "size {1} is negative");
  return {Type::tensor(dtype, {c.dims.begin(), c.dims.end()})};
}

}  // namespace

const Primitive kRandom{"random", infer_random, kIsRandom};

}  // namespace oarlock::prim
