// Convolutions and pools are channels-last between a pair of transposes. This pass moves the second
// of each pair down through whatever does not care about the order of axes, until it meets the
// first of the next pair.
#include <algorithm>
#include <unordered_set>

#include "base/math.h"
#include "compiler/passes/group_norms.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/views.h"
#include "program/primitives/integer_conv.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/ordering.h"
#include "program/primitives/sampling.h"
#include "program/primitives/window.h"

namespace oarlock::passes {
namespace {

// `values` holds one or more runs with an entry for each axis.
template <class T>
std::vector<T> permuted(const std::vector<T>& values, const Ints& perm) {
  std::vector<T> result;
  for (size_t run = 0; run < values.size(); run += perm.size()) {
    for (const int64_t axis : perm) result.push_back(values[run + axis]);
  }
  return result;
}

// A typical input may well be too small for a model, and leave a size that is not positive.
int64_t estimated_count(Val value) {
  int64_t count = 1;
  for (const Dim& size : value->shape())
    count = saturating_mul(count, std::max<int64_t>(size.estimate(), 1));
  return count;
}

// How many leading inputs have the output's axes, if the node can work with those in any order.
size_t permutable_inputs(const Node& node) {
  if (node.is(prim::kMap) || node.is(prim::kConcat)) return node.inputs.size();
  if (node.is(prim::kGather)) return node.inputs[1]->rank() == 1 ? 1 : 0;
  for (const Primitive* primitive :
       {&prim::kPad, &prim::kSlice, &prim::kReduce, &prim::kSoftmax, &prim::kNorm, &prim::kResample,
        &prim::kCumulative, &prim::kArgReduce}) {
    if (node.is(*primitive)) return 1;
  }
  return 0;
}

class LayoutChooser {
 public:
  Val rewrite(Rewriter& rewriter, Node& node) {
    Val result = simplify_view(rewriter.b, node);
    const auto is_image = [&](Val input) { return images_.contains(input); };
    // Only the targets that pack weights have a kernel for the moments.
    const bool may_standardize = rewriter.b.module().targets[node.device].packs_weights &&
                                 std::ranges::any_of(node.inputs, is_image);
    if (!result && may_standardize) result = standardize_groups(rewriter.b, node);
    if (!result && may_standardize) result = lift_from_groups(rewriter.b, node);
    if (!result) result = sink_transpose(rewriter.b, node);
    if (!result) result = lift_activation(rewriter, node);
    if (!result) result = sink_past_quantizing(rewriter.b, node);
    const bool makes_image = node.is(prim::kConv) || node.is(prim::kIntegerConv) ||
                             node.is(prim::kPool) || node.is(prim::kOverlapAdd);
    const bool keeps_image = permutable_inputs(node) > 0 || node.op.primitive->has(kIsView);
    if (makes_image || (keeps_image && std::ranges::any_of(node.inputs, is_image))) {
      images_.insert(result ? result : node.output());
    }
    return result;
  }

 private:
  static Dims aligned_shape(Val value, int rank) {
    Dims shape = value->shape();
    shape.insert(shape.begin(), rank - value->rank(), 1);
    return shape;
  }

  // Whether `value` can be had with its axes in the order `back` at no cost in a run.
  static bool is_free(Val value, const Ints& back) {
    const auto rank = static_cast<int>(back.size());
    if (value->is_static || moves_nothing(aligned_shape(value, rank), back)) return true;
    const Node* earlier = value->produced_by(prim::kTranspose);
    return earlier && value->rank() == rank &&
           moves_nothing(earlier->inputs[0]->shape(),
                         permuted(earlier->attributes().ints("perm"), back));
  }

  // The largest transposed operand sets the order.
  static Val leading_operand(const Node& node, size_t count) {
    Val leader = nullptr;
    for (Val input : std::span(node.inputs).first(count)) {
      if (!input->produced_by(prim::kTranspose) || input->is_static ||
          input->rank() != node.output()->rank())
        continue;
      if (!leader || estimated_count(input) > estimated_count(leader)) leader = input;
    }
    return leader;
  }

  // Only an image is worth transposing other operands for, since its next convolution will repay
  // it.
  bool is_worthwhile(const Node& node, size_t count, Val leader, const Ints& back) const {
    const int64_t size = estimated_count(leader);
    const bool is_image = images_.contains(leader);
    int64_t moved = 0;
    int64_t spared = 0;
    for (Val input : std::span(node.inputs).first(count)) {
      if (input->is_static) continue;
      int64_t& total = is_free(input, back) ? spared : moved;
      total = saturating_add(total, estimated_count(input));
    }
    if (node.is(prim::kMap) && size < estimated_count(node.output())) return false;
    if (is_image) return moved <= spared;
    return moved == 0 && (node.is(prim::kMap) || node.is(prim::kSlice));
  }

  Val sink_transpose(ir::Builder& b, const Node& node) const {
    const size_t count = permutable_inputs(node);
    Val leader = leading_operand(node, count);
    if (!leader) return nullptr;
    const Ints& perm = leader->producer->attributes().ints("perm");
    const Ints back = inverse(perm);
    if (!is_worthwhile(node, count, leader, back)) return nullptr;

    Vals inputs = node.inputs;
    for (Val& input : std::span(inputs).first(count)) {
      if (input->rank() == 0) continue;
      input = transpose(b, b.reshape(input, aligned_shape(input, leader->rank())), back);
    }
    Attributes attributes = node.attributes();
    if (attributes.has("axis")) attributes.set("axis", perm[attributes.integer("axis")]);
    if (attributes.has("steps")) attributes.set("steps", permuted(attributes.ints("steps"), back));
    if (attributes.has("axes")) {
      Ints axes = attributes.ints("axes");
      for (int64_t& axis : axes) axis = perm[axis];
      std::ranges::sort(axes);
      attributes.set("axes", std::move(axes));
    }
    return transpose(b,
                     b.apply(*node.op.primitive, std::move(inputs), std::move(attributes),
                             permuted(node.dims, back)),
                     perm);
  }

  // The range of a tensor does not depend on its order.
  Val sink_past_quantizing(ir::Builder& b, const Node& node) const {
    if (!node.is(prim::kDynamicQuantize) || !images_.contains(node.inputs[0])) return nullptr;
    const Node* transposed = node.inputs[0]->produced_by(prim::kTranspose);
    if (!transposed || node.output()->is_static) return nullptr;
    return b.transpose(b.add_node(prim::kDynamicQuantize, transposed->inputs)[0],
                       transposed->attributes().ints("perm"));
  }

  // A pixel shuffle is a transpose and then a reshape. With its activation out of the way, it can
  // join the transpose of the next convolution.
  static Val lift_activation(Rewriter& rewriter, const Node& node) {
    const auto has_axes = [](Val input) { return input->rank() > 0; };
    if (!node.is(prim::kMap) || std::ranges::count_if(node.inputs, has_axes) != 1) return nullptr;
    Vals inputs = node.inputs;
    Val& operand = *std::ranges::find_if(inputs, has_axes);
    const Node* reshape = rewriter.sole(operand, prim::kReshape);
    const Node* transposed =
        reshape ? rewriter.sole(reshape->inputs[0], prim::kTranspose) : nullptr;
    if (!transposed || operand->is_static) return nullptr;
    operand = transposed->inputs[0];
    ir::Builder& b = rewriter.b;
    Val result = b.apply(prim::kMap, std::move(inputs), node.attributes());
    return b.reshape(b.transpose(result, transposed->attributes().ints("perm")), reshape->dims);
  }

  std::unordered_set<Val> images_;  // What comes from a convolution or a pool.
};

}  // namespace

void choose_layouts(ir::Module& module) {
  LayoutChooser chooser;
  Rewriter::run(module,
                [&](Rewriter& rewriter, Node& node) { return chooser.rewrite(rewriter, node); });
}

}  // namespace oarlock::passes
