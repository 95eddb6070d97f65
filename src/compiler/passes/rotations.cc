// A rotary embedding, x * cos + concat(-upper, lower) * sin, where those are the halves of x's last
// axis. With the halves as an axis of their own, swapping them is a view, and one Map does it all.
#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

// Whether `part` is the lower (0) or upper (1) half of the last axis of x.
bool is_half_of(Val part, Val x, int half) {
  const Node* slice = part ? part->produced_by(prim::kSlice) : nullptr;
  if (!slice || slice->inputs[0] != x || slice->attributes().ints("steps") != Ints(x->rank(), 1))
    return false;
  Dims expected(x->rank(), 0);
  expected.back() = half * part->dim(-1);
  expected.insert(expected.end(), x->shape().begin(), x->shape().end());
  expected.back() = part->dim(-1);
  return slice->dims == expected && 2 * part->dim(-1) == x->dim(-1);
}

// The sign of the upper half, if the value is the halves of x swapped.
std::optional<double> as_swapped(Rewriter& rewriter, Val value, Val x) {
  const Node* concat = rewriter.sole(value, prim::kConcat);
  if (!concat || concat->inputs.size() != 2 ||
      concat->attributes().integer("axis") != x->rank() - 1) {
    return {};
  }
  const auto negated = as_scalar_call(concat->inputs[0], ScalarOp::kNeg);
  Val upper = negated ? (*negated)[0].value : concat->inputs[0];
  if (!is_half_of(upper, x, 1) || !is_half_of(concat->inputs[1], x, 0)) return {};
  return negated ? -1 : 1;
}

Val split_last_axis(ir::Builder& b, Val x) {
  Dims shape = x->shape();
  shape.back() = 2;
  shape.push_back(floor_div(x->dim(-1), 2));
  return b.reshape(x, shape);
}

Val rotate(Rewriter& rewriter, Val x, Val cos, Val swapped, Val sin) {
  const auto is_table = [&](Val table) {
    return table->rank() > 0 && table->dim(-1) == x->dim(-1);
  };
  const std::optional<double> sign = as_swapped(rewriter, swapped, x);
  if (!sign || !is_table(cos) || !is_table(sin)) return nullptr;
  ir::Builder& b = rewriter.b;
  sin = split_last_axis(b, sin);
  if (*sign != 1)
    sin = b.mul(sin, b.constant(Tensor::from_doubles(x->dtype(), {2, 1}, Doubles{-1, 1})));
  Val halves = split_last_axis(b, x);

  // As one program, so that no later pass parts the products.
  ScalarProgram program;
  const auto product = [&](int first) {
    return program.apply(ScalarOp::kMul,
                         {program.input(first, x->dtype()), program.input(first + 1, x->dtype())});
  };
  program.finish(program.apply(ScalarOp::kAdd, {product(0), product(2)}));
  return b.map(std::move(program),
               {halves, split_last_axis(b, cos), b.slice(halves, -2, 1, 2, -1), sin});
}

}  // namespace

void recognize_rotations(ir::Module& module) {
  Rewriter::run(module, [](Rewriter& rewriter, Node& node) -> Val {
    Val result = node.output();
    if (!node.is(prim::kMap) || result->dtype() != DType::kFloat32 || result->is_static)
      return nullptr;
    return match_either_way(result, ScalarOp::kAdd, [&](Val straight, Val crossed) {
      return match_either_way(straight, ScalarOp::kMul, [&](Val x, Val cos) {
        return match_either_way(crossed, ScalarOp::kMul, [&](Val swapped, Val sin) -> Val {
          Val rotated = rotate(rewriter, x, cos, swapped, sin);
          return rotated ? rewriter.b.reshape(rotated, result->shape()) : nullptr;
        });
      });
    });
  });
}

}  // namespace oarlock::passes
