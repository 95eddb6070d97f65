// The passes that rewrite scalar programs: within a Map, between Maps, and into epilogues.
#include <algorithm>
#include <cstring>

#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"
#include "program/primitives/integer_conv.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/narrow.h"
#include "program/primitives/window.h"

namespace oarlock::passes {
namespace {

// Beyond these a program's tiles no longer fit in the first-level cache.
constexpr size_t kMostInstructions = 48;
constexpr size_t kMostInputs = 8;

const ScalarProgram& program_of(const Node& map) { return map.attributes().program("program"); }

// A scalar program being put together, with one input for each distinct value.
struct Composer {
  ScalarProgram program;
  Vals inputs;

  int32_t input(Val value) {
    const auto index = std::ranges::find(inputs, value) - inputs.begin();
    if (index == std::ssize(inputs)) inputs.push_back(value);
    return program.input(static_cast<int>(index), value->dtype());
  }

  int32_t append(const Node& map, FunctionRef<int32_t(Val)> operand) {
    std::vector<int32_t> operands;
    for (Val value : map.inputs) operands.push_back(operand(value));
    return program.inline_program(program_of(map), operands);
  }

  bool fits() const {
    return program.code.size() <= kMostInstructions && inputs.size() <= kMostInputs;
  }
};

int32_t expand_powers(ScalarProgram& program, int32_t result) {
  program.finish(result);
  ScalarProgram expanded;
  std::vector<int32_t> moved;
  for (ScalarInstruction instruction : program.code) {
    const ScalarInstruction& exponent = program.code[instruction.operands[1]];
    const bool is_fixed_power =
        instruction.op == ScalarOp::kPow && exponent.op == ScalarOp::kConstant;
    const double power = is_fixed_power ? exponent.constant_value() : 0;
    for (int i = 0; i < arity_of(instruction.op); ++i)
      instruction.operands[i] = moved[instruction.operands[i]];
    const int32_t base = instruction.operands[0];
    if (power == 2 || power == 3) {
      const int32_t square = expanded.apply(ScalarOp::kMul, {base, base});
      moved.push_back(power == 2 ? square : expanded.apply(ScalarOp::kMul, {square, base}));
    } else {
      moved.push_back(expanded.add(instruction));
    }
  }
  program = std::move(expanded);
  return moved.back();
}

// The bias or scale of a layer with one output. Baked in, it could not be replaced with the rest.
bool is_weight_of_one_channel(Val value, const Node& map) {
  return value->constant && !value->constant->name.empty() && is_float(value->dtype()) &&
         value->rank() > 0 && map.output()->dim(-1) == 1;
}

Val simplify_map(Rewriter& rewriter, const Node& node) {
  if (!node.is(prim::kMap) || node.output()->is_static) return nullptr;
  const auto is_single = [&](Val value) {
    if (is_weight_of_one_channel(value, node)) return false;
    return value->constant && value->type.count() == 1 && value->dtype() != DType::kString;
  };
  Composer composer;
  const int32_t result = composer.append(node, [&](Val value) {
    if (!is_single(value)) return composer.input(value);
    ScalarInstruction constant{ScalarOp::kConstant, value->dtype()};
    std::memcpy(&constant.immediate, rewriter.b.module().evaluate(value).data(),
                size_of(value->dtype()));
    return composer.program.add(constant);
  });
  composer.program.finish(expand_powers(composer.program, result));
  if (composer.inputs.empty() || composer.program == program_of(node)) return nullptr;
  // A constant may have been what gave the result its rank.
  return rewriter.b.reshape(rewriter.b.map(std::move(composer.program), std::move(composer.inputs)),
                            node.output()->shape());
}

// One node may take in several generations at once: fusing one can leave the next with no other
// user.
Val fuse_map(Rewriter& rewriter, const Node& node) {
  if (!node.is(prim::kMap)) return nullptr;
  Node fused{node.op, node.inputs};
  std::unordered_map<Val, int> own_uses;
  for (Val input : node.inputs) ++own_uses[input];
  const auto can_absorb = [&](Val value) {
    const Node* producer = value->produced_by(prim::kMap);
    // A smaller operand would be computed again for each repeat, and a constant one at each run. An
    // error must still name its own node.
    return producer && rewriter.is_local(value) && value->uses == own_uses[value] &&
           value->type.count() == node.output()->type.count() &&
           value->is_static == node.output()->is_static && !program_of(*producer).may_fail();
  };
  bool has_grown = false;
  for (size_t i = 0; i < fused.inputs.size();) {
    Val candidate = fused.inputs[i++];
    if (!can_absorb(candidate)) continue;
    Composer composer;
    const auto as_input = [&](Val value) { return composer.input(value); };
    composer.program.finish(composer.append(fused, [&](Val value) {
      return value == candidate ? composer.append(*candidate->producer, as_input) : as_input(value);
    }));
    if (!composer.fits()) continue;
    for (Val input : candidate->producer->inputs) ++own_uses[input];
    fused.op.attributes.set("program", std::move(composer.program));
    fused.inputs = std::move(composer.inputs);
    has_grown = true;
    i = 0;
  }
  return has_grown ? rewriter.b.apply(prim::kMap, fused.inputs, fused.attributes()) : nullptr;
}

// The product or convolution whose result, perhaps reshaped, only `operand`'s one user needs.
const Node* anchor_of(const Rewriter& rewriter, Val operand) {
  if (const Node* reshape = rewriter.sole(operand, prim::kReshape)) operand = reshape->inputs[0];
  const Node* anchor = rewriter.sole(operand, prim::kMatMul);
  if (!anchor) anchor = rewriter.sole(operand, prim::kNarrowMatMul);
  if (!anchor) anchor = rewriter.sole(operand, prim::kIntegerMatMul);
  if (!anchor) anchor = rewriter.sole(operand, prim::kConv);
  if (!anchor) anchor = rewriter.sole(operand, prim::kIntegerConv);
  return operand->is_static ? nullptr : anchor;
}

// An operand of a Map of shape `from`, as one of the same Map done in the shape `to`. Null if it is
// broadcast along an axis that the two do not share.
Val reshape_operand(ir::Builder& b, Val value, const Dims& from, const Dims& to) {
  if (from == to) return value;
  if (value->shape() == from) return b.reshape(value, to);
  const auto shared =
      std::mismatch(from.rbegin(), from.rend(), to.rbegin(), to.rend()).first - from.rbegin();
  Dims shape = value->shape();
  shape.erase(shape.begin(),
              std::ranges::find_if(shape, [](const Dim& size) { return size != 1; }));
  return std::ssize(shape) <= shared ? b.reshape(value, shape) : nullptr;
}

Val fuse_into(Rewriter& rewriter, const Node& map, Val operand, const Node& anchor) {
  ir::Builder& b = rewriter.b;
  Composer composer;
  const int first_extra = anchor.is(prim::kIntegerMatMul) || anchor.is(prim::kIntegerConv)
                              ? prim::IntegerMatMulInput::kFirstExtra
                              : 2;
  int32_t computed = composer.input(anchor.output());
  if (anchor.attributes().has("epilogue")) {
    std::vector<int32_t> operands{computed};
    for (Val extra : std::span(anchor.inputs).subspan(first_extra))
      operands.push_back(composer.input(extra));
    computed = composer.program.inline_program(anchor.attributes().program("epilogue"), operands);
  }
  bool is_possible = true;
  composer.program.finish(composer.append(map, [&](Val value) {
    if (value == operand) return computed;
    Val extra = reshape_operand(b, value, operand->shape(), anchor.output()->shape());
    is_possible &= extra != nullptr;
    return composer.input(extra ? extra : value);
  }));
  if (!is_possible || !composer.fits()) return nullptr;

  Vals inputs(anchor.inputs.begin(), anchor.inputs.begin() + first_extra);
  inputs.insert(inputs.end(), composer.inputs.begin() + 1, composer.inputs.end());
  Attributes attributes = anchor.attributes();
  attributes.set("epilogue", std::move(composer.program));
  b.origins = anchor.origins;
  return b.reshape(
      b.apply(*anchor.op.primitive, std::move(inputs), std::move(attributes), anchor.dims),
      operand->shape());
}

Val fuse_epilogue(Rewriter& rewriter, const Node& node) {
  const auto is_float32 = [](Val value) { return value->dtype() == DType::kFloat32; };
  if (!node.is(prim::kMap) || !is_float32(node.output()) ||
      !std::ranges::all_of(node.inputs, is_float32) || program_of(node).may_fail()) {
    return nullptr;
  }
  for (Val operand : node.inputs) {
    const Node* anchor = anchor_of(rewriter, operand);
    if (!anchor || operand->shape() != node.output()->shape()) continue;
    if (Val fused = fuse_into(rewriter, node, operand, *anchor)) return fused;
  }
  return nullptr;
}

}  // namespace

void simplify_maps(ir::Module& module) { Rewriter::run(module, &simplify_map); }
void fuse_maps(ir::Module& module) { Rewriter::run(module, &fuse_map); }
void fuse_epilogues(ir::Module& module) { Rewriter::run(module, &fuse_epilogue); }

}  // namespace oarlock::passes
