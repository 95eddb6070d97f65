#include "compiler/passes/match.h"

#include "program/primitives/math.h"

namespace oarlock::passes {

std::optional<double> Term::number(ir::Module& module) const {
  if (!value) return immediate;
  if (!value->constant || value->type.count() != 1 || value->dtype() == DType::kString) return {};
  return module.evaluate(value).to_doubles()[0];
}

std::optional<ScalarCall> as_scalar_call(Val value) {
  const Node* node = value ? value->produced_by(prim::kMap) : nullptr;
  if (!node) return {};
  const std::vector<ScalarInstruction>& code = node->attributes().program("program").code;
  ScalarCall call{code.back().op, {}};
  for (int i = 0; i < arity_of(call.op); ++i) {
    const ScalarInstruction& operand = code[code.back().operands[i]];
    if (operand.op == ScalarOp::kInput) {
      call.terms[i].value = node->inputs[operand.immediate];
    } else if (operand.op == ScalarOp::kConstant) {
      call.terms[i].immediate = operand.constant_value();
    } else {
      return {};
    }
  }
  return call;
}

std::optional<ScalarCall> as_scalar_call(Val value, ScalarOp op) {
  const std::optional<ScalarCall> call = as_scalar_call(value);
  return call && call->op == op ? call : std::nullopt;
}

Val match_either_way(Val value, ScalarOp op, FunctionRef<Val(Val, Val)> accept) {
  const auto call = as_scalar_call(value, op);
  if (!call || !(*call)[0].value || !(*call)[1].value) return nullptr;
  Val result = accept((*call)[0].value, (*call)[1].value);
  return result ? result : accept((*call)[1].value, (*call)[0].value);
}

std::optional<std::pair<Val, double>> as_scaled(ir::Module& module, Val value) {
  const auto call = as_scalar_call(value);
  if (!call || (call->op != ScalarOp::kMul && call->op != ScalarOp::kDiv)) return {};
  for (int side = 0; side < (call->op == ScalarOp::kMul ? 2 : 1); ++side) {
    Val x = (*call)[side].value;
    if (!x || x->shape() != value->shape()) continue;
    if (const auto factor = (*call)[1 - side].number(module)) {
      return std::pair(x, call->op == ScalarOp::kMul ? *factor : 1 / *factor);
    }
  }
  return {};
}

bool is_vector_along(Val value, Val whole, int axis) {
  const int own_axis = axis - (whole->rank() - value->rank());
  if (value->rank() > whole->rank() || own_axis < 0) return false;
  Dims expected(value->rank(), 1);
  expected[own_axis] = whole->dim(axis);
  return value->shape() == expected;
}

}  // namespace oarlock::passes
