// Quantising treats each element alike and keeps their order, so it may come before whatever only
// moves elements or picks the greatest. There it meets a DequantizeLinear, and the two cancel, or a
// convolution, which takes it in.
#include <algorithm>

#include "compiler/passes/integer_convs.h"
#include "compiler/passes/quantization_match.h"
#include "program/primitives/integer_conv.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/window.h"

namespace oarlock::passes {
namespace {

// How many of the node's first inputs it only moves, or takes maxima of.
size_t moved_inputs(const Node& node) {
  if (node.is(prim::kConcat) || node.is(prim::kPad)) return node.inputs.size();
  if (node.is(prim::kPool)) return node.attributes().text("kind") == "max" ? 1 : 0;
  return node.op.primitive->has(kIsView) || node.is(prim::kGather) ? 1 : 0;
}

class EarlyQuantizer {
 public:
  EarlyQuantizer(Rewriter& rewriter, const Coding& coding) : rewriter_(rewriter), coding_(coding) {}

  // Whether quantising all that the value is made of costs less than quantising the value.
  // `is_part` says that only some of it is wanted.
  bool pays(Val value, bool is_part = false) {
    if (value->is_static) return value->type.count() == 1;
    if (const auto coded = as_coded(module(), value)) return !is_part || coded->coding == coding_;
    const Node* node = value->producer;
    if (!node || !rewriter_.is_local(value) || ++visited_ > kMostNodes) return false;
    const size_t moved = moved_inputs(*node);
    if (moved == 0) return !is_part && ends_layer(value);
    if (value->uses > 1 && !node->op.primitive->has(kIsView)) return false;
    is_part |= value->uses > 1 || node->is(prim::kSlice) || node->is(prim::kGather);
    return std::ranges::all_of(std::span(node->inputs).first(moved),
                               [&](Val input) { return pays(input, is_part); });
  }

  // Only for a value that pays().
  Val codes_of(Val value) const {
    const auto coded = value->is_static ? std::nullopt : as_coded(module(), value);
    if (coded && coded->coding == coding_) return coded->codes;
    const size_t moved = value->is_static ? 0 : moved_inputs(*value->producer);
    if (moved == 0) return quantize(value);
    const Node& node = *value->producer;
    Vals inputs = node.inputs;
    for (Val& input : std::span(inputs).first(moved)) input = codes_of(input);
    ir::Builder& b = rewriter_.b;
    const ir::Origins own = std::exchange(b.origins, node.origins);
    Val result = b.apply(*node.op.primitive, std::move(inputs), node.attributes(), node.dims);
    b.origins = own;
    return result;
  }

 private:
  static constexpr int kMostNodes = 16;

  ir::Module& module() const { return rewriter_.b.module(); }

  // Whether a few elementwise steps lead to it from 8-bit codes, or from a product of some.
  bool ends_layer(Val value) const {
    constexpr int kMostSteps = 6;
    for (int step = 0; step < kMostSteps; ++step) {
      if (rewriter_.sole(value, prim::kIntegerConv) || rewriter_.sole(value, prim::kIntegerMatMul))
        return true;
      if (!rewriter_.sole(value, prim::kMap)) return false;
      value = value->producer->inputs[0];
      if (as_dequantized(value)) return true;
    }
    return false;
  }

  Val quantize(Val real) const {
    ir::Builder& b = rewriter_.b;
    Val rounded = b.map(ScalarOp::kRound, {b.div(real, b.scalar(DType::kFloat32, coding_.scale))});
    return b.cast(b.add(rounded, b.scalar(DType::kFloat32, coding_.zero_point)), coding_.dtype,
                  ScalarOp::kSaturatingCast);
  }

  Rewriter& rewriter_;
  const Coding coding_;
  int visited_ = 0;
};

}  // namespace

void quantize_early(ir::Module& module) {
  Rewriter::run(module, [&](Rewriter& rewriter, Node& node) -> Val {
    if (node.output()->is_static) return nullptr;
    const std::optional<Quantized> quantized = as_quantized(node.output());
    if (!quantized || !quantized->real->producer) return nullptr;
    Val real = quantized->real;
    if (moved_inputs(*real->producer) == 0 && !as_dequantized(real)) return nullptr;
    const auto coding = coding_of(module, *quantized, node.output()->dtype());
    if (!coding) return nullptr;
    if (const auto coded = as_coded(module, real))
      return coded->coding == *coding ? coded->codes : nullptr;
    EarlyQuantizer quantizer(rewriter, *coding);
    return moved_inputs(*real->producer) > 0 && quantizer.pays(real) ? quantizer.codes_of(real)
                                                                     : nullptr;
  });
}

}  // namespace oarlock::passes
