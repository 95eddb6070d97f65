// A module to build IR in, and its text.
#pragma once

#include "api/devices.h"
#include "compiler/ir/builder.h"

namespace oarlock::test {

struct TestModule {
  ir::Val input(Dims shape, DType dtype = DType::kFloat32) {
    return module.main.parameters.emplace_back(module.new_value(Type::tensor(dtype, shape)));
  }

  ir::Val weight(const std::string& name, const Ints& shape, double value = 1) {
    const Doubles values(product(to_dims(shape)).constant(), value);
    return module.constant(Tensor::from_doubles(DType::kFloat32, Shape(shape), values), name);
  }

  ir::Module module{std::vector{target_for("cpu")}};
  ir::Builder b{module, module.main.nodes};
};

}  // namespace oarlock::test
