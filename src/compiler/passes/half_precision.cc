// Half precision computes in float32. Rounding each result only for the next operator to widen it
// again would cost a pass over memory, lose accuracy, and hide every pattern behind casts.
#include <algorithm>
#include <unordered_set>

#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

constexpr DType kWide = DType::kFloat32;

bool is_half(DType type) { return type == DType::kFloat16 || type == DType::kBFloat16; }

// Whether the program only converts its input to half precision.
bool only_rounds(const ScalarProgram& program) {
  return program.code.size() == 2 && program.code[0].op == ScalarOp::kInput &&
         program.code[1].op == ScalarOp::kCast && is_half(program.result_type());
}

// The same on float32. None if it has no half precision, or may mean to round on the way.
std::optional<ScalarProgram> widened(const ScalarProgram& program) {
  ScalarProgram wide;
  std::vector<int32_t> moved;
  bool has_half = false;
  for (ScalarInstruction instruction : program.code) {
    const bool is_last = moved.size() + 1 == program.code.size();
    const bool gives_half = is_half(instruction.dtype);
    has_half |= gives_half;
    for (int i = 0; i < arity_of(instruction.op); ++i)
      instruction.operands[i] = moved[instruction.operands[i]];
    const int32_t operand = instruction.operands[0];
    if (instruction.op == ScalarOp::kBitcast) return {};
    if (instruction.op == ScalarOp::kCast || instruction.op == ScalarOp::kSaturatingCast) {
      const bool ends_arithmetic =
          is_last && instruction.op == ScalarOp::kCast && wide.code[operand].dtype == kWide;
      if (gives_half && !ends_arithmetic) return {};
      moved.push_back(gives_half ? operand
                                 : wide.convert(instruction.op, operand, instruction.dtype));
    } else if (gives_half && instruction.op == ScalarOp::kConstant) {
      moved.push_back(wide.constant(kWide, instruction.constant_value()));
    } else {
      if (gives_half) instruction.dtype = kWide;
      moved.push_back(wide.add(instruction));
    }
  }
  if (!has_half) return {};
  wide.finish(moved.back());
  return wide;
}

class Widener {
 public:
  Val rewrite(ir::Builder& b, const Node& node) {
    if (node.is(prim::kMap)) return rewrite_map(b, node);
    const bool moves = node.op.primitive->has(kIsView) || node.is(prim::kConcat);
    const auto is_rounded = [&](Val input) { return unrounded_.contains(input); };
    if (!moves || !std::ranges::all_of(node.inputs, is_rounded)) return nullptr;
    return round(b, node,
                 b.apply(*node.op.primitive, widen(b, node.inputs), node.attributes(), node.dims));
  }

 private:
  Vals widen(ir::Builder& b, Vals values) const {
    for (Val& value : values) {
      if (!is_half(value->dtype())) continue;
      value = unrounded_.contains(value) ? value->producer->inputs[0] : b.cast(value, kWide);
    }
    return values;
  }

  Val round(ir::Builder& b, const Node& node, Val wide) {
    Val result = b.cast(wide, node.output()->dtype());
    if (result != wide && result->producer) unrounded_.insert(result);
    return result;
  }

  Val rewrite_map(ir::Builder& b, const Node& node) {
    const ScalarProgram& program = node.attributes().program("program");
    if (only_rounds(program)) {
      // A cast that ends an operator's own work, unlike one that the model asks for.
      const Node* producer = node.inputs[0]->producer;
      if (node.inputs[0]->dtype() == kWide && producer && !producer->origins.empty() &&
          !node.origins.empty() && producer->origins[0] == node.origins[0]) {
        unrounded_.insert(node.output());
      }
      return nullptr;
    }
    std::optional<ScalarProgram> wide = widened(program);
    if (!wide) return nullptr;
    Vals inputs = widen(b, node.inputs);
    const bool does_nothing = inputs.size() == 1 && wide->code.back().op == ScalarOp::kInput;
    return round(b, node, does_nothing ? inputs[0] : b.map(*std::move(wide), std::move(inputs)));
  }

  // Casts to half precision whose operand may be used in their place.
  std::unordered_set<Val> unrounded_;
};

}  // namespace

void widen_half_precision(ir::Module& module) {
  Widener widener;
  Rewriter::run(module,
                [&](Rewriter& rewriter, Node& node) { return widener.rewrite(rewriter.b, node); });
}

}  // namespace oarlock::passes
