#include "program/primitives/placement.h"

namespace oarlock::prim {
namespace {

std::vector<Type> infer_same(ShapeContext& context) {
  context.require_inputs(1, 1);
  context.require_dims(0);
  return {context.input(0)};
}

}  // namespace

const Primitive kDeviceCopy{"device_copy", infer_same};
const Primitive kToDevice{"to_device", nullptr, kIsControl};

}  // namespace oarlock::prim
