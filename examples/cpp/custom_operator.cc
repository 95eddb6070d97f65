// custom_operator MODEL
// Supplies the operator com.example.Scale, which multiplies by its attribute `factor`, and runs a
// model from the float32 vector `x` to `y`.
//
//   c++ -std=c++17 custom_operator.cc $(pkg-config --cflags --libs oarlock) -o custom_operator
#include <cstdio>
#include <oarlock/oarlock.hpp>

namespace {

oarlock::Operator::Kernel create_scale(const oarlock::Node& node) {
  return [factor = node.number("factor", 1)](oarlock::Call& call) {
    const oarlock::Value& input = call.inputs.at(0);
    const float* x = input.data<float>();
    float* y = call.allocate_output<float>(0, input.shape());
    for (size_t i = 0, count = input.count(); i < count; ++i) y[i] = x[i] * factor;
  };
}

std::vector<oarlock::Type> infer_scale(const oarlock::Node&,
                                       const std::vector<oarlock::Type>& inputs) {
  return {inputs.at(0)};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: custom_operator MODEL");
  oarlock::register_operator("com.example", "Scale", {create_scale, infer_scale});
  const oarlock::Session session(argv[1]);

  const float x[] = {-1, 2, -3, 4};
  const auto outputs = session.run({{"x", oarlock::Value::borrow(x, {4})}});
  for (const float y : outputs.at("y").to_vector<float>()) std::printf("%g ", y);
  std::printf("\n");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "custom_operator: %s\n", error.what());
  return 1;
}
