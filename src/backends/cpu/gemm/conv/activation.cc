#include "backends/cpu/gemm/conv/activation.h"

#include <cmath>

namespace oarlock::cpu::gemm {

Activation::Activation(const ScalarProgram& program, Isa isa) {
  const ScalarInstruction* value = &program.code.back();
  const auto take_bound = [&](ScalarOp op, float& bound) {
    for (int side = 0; side < 2 && value->op == op; ++side) {
      const ScalarInstruction& other = program.code[value->operands[side]];
      if (other.op != ScalarOp::kConstant || std::isnan(other.constant_value())) continue;
      bound = static_cast<float>(other.constant_value());
      value = &program.code[value->operands[1 - side]];
      return;
    }
  };
  take_bound(ScalarOp::kMin, bounds_.upper);
  take_bound(ScalarOp::kMax, bounds_.lower);
  if (value->op == ScalarOp::kInput) return;
  bounds_ = {};
  rest_.emplace(program, isa);
}

void Activation::run_rest(float* data, int64_t rows, int64_t columns, int64_t row_stride,
                          std::byte* scratch) const {
  const TileOperand operand{data, row_stride, 1};
  if (rest_) rest_->run(rows, columns, {&operand, 1}, data, row_stride, scratch);
}

std::optional<Clamp> as_clamp(const Finish* finish) {
  if (!finish) return Clamp{};
  // Every member is named, so that a new one cannot be overlooked.
  const auto& [addends, scale, lower, upper, has_scale, has_lower, has_upper] = *finish;
  if (addends[0].row_stride != 0 || has_scale || addends[1].data) return {};
  return Clamp{addends[0].data, has_lower ? lower : Clamp().lower,
               has_upper ? upper : Clamp().upper};
}

}  // namespace oarlock::cpu::gemm
