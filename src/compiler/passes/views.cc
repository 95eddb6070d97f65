#include "compiler/passes/views.h"

#include <algorithm>
#include <numeric>

#include "compiler/passes/passes.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

// Axes that a reshape turns into each other. Input axes of size 1 are in no group.
struct AxisGroup {
  Ints inputs;
  Ints outputs;
};

// The finest grouping that the symbols show. An output axis of size 1 joins the group after it.
std::optional<std::vector<AxisGroup>> group_axes(const Dims& from, const Dims& to) {
  std::vector<AxisGroup> groups;
  int64_t output = 0;
  for (int64_t input = 0; input < std::ssize(from);) {
    if (from[input] == 1) {
      ++input;
      continue;
    }
    AxisGroup& group = groups.emplace_back();
    Dim taken = from[input];
    Dim given = 1;
    group.inputs.push_back(input++);
    while (taken != given) {
      if (exact_div(taken, given) && output < std::ssize(to)) {
        given = given * to[output];
        group.outputs.push_back(output++);
      } else if (input < std::ssize(from)) {
        taken = taken * from[input];
        if (from[input] != 1) group.inputs.push_back(input);
        ++input;
      } else {
        return {};
      }
    }
  }
  for (; output < std::ssize(to); ++output) {
    if (to[output] != 1 || groups.empty()) return {};
    groups.back().outputs.push_back(output);
  }
  return groups;
}

// Possible if the axes that the reshape merges are also neighbours before the transpose.
Val reshape_before_transpose(ir::Builder& b, const Node& transposed, const Dims& shape) {
  Val source = transposed.inputs[0];
  const Ints& perm = transposed.attributes().ints("perm");
  auto groups = group_axes(transposed.output()->shape(), shape);
  if (!groups) return nullptr;
  for (const AxisGroup& group : *groups) {
    for (size_t i = 1; i < group.inputs.size(); ++i) {
      int64_t next = perm[group.inputs[i - 1]] + 1;
      while (next < source->rank() && source->dim(next) == 1) ++next;
      if (perm[group.inputs[i]] != next) return nullptr;
    }
  }
  std::ranges::sort(*groups, {}, [&](const AxisGroup& group) { return perm[group.inputs[0]]; });
  // The output's axes in the source's order. Leading ones, such as a batch of one, stay in front.
  Ints order(std::ranges::find_if(shape, [](const Dim& size) { return size != 1; }) -
             shape.begin());
  std::iota(order.begin(), order.end(), 0);
  const int64_t leading = std::ssize(order);
  for (const AxisGroup& group : *groups) {
    std::ranges::copy_if(group.outputs, std::back_inserter(order),
                         [&](int64_t axis) { return axis >= leading; });
  }
  Dims before;
  for (const int64_t axis : order) before.push_back(shape[axis]);
  return transpose(b, b.reshape(source, before), inverse(order));
}

// Of transpose, reshape and transpose, the last can join the first if it keeps together the axes
// that the reshape makes of each other. That leaves one copy instead of two.
Val transpose_before_reshape(ir::Builder& b, const Node& node) {
  Val reshaped = node.inputs[0];
  const Node* reshape = reshaped->uses == 1 ? reshaped->produced_by(prim::kReshape) : nullptr;
  if (!reshape || !reshape->inputs[0]->produced_by(prim::kTranspose)) return nullptr;
  Val source = reshape->inputs[0];
  auto groups = group_axes(source->shape(), reshaped->shape());
  if (!groups) return nullptr;
  const Ints place = inverse(node.attributes().ints("perm"));
  // Where a group's axes go. Those of size 1 may go anywhere.
  const auto places_of = [&](const AxisGroup& group) {
    Ints places;
    for (const int64_t axis : group.outputs) {
      if (reshaped->dim(axis) != 1) places.push_back(place[axis]);
    }
    return places;
  };
  std::ranges::sort(*groups, {}, places_of);
  Ints places;
  Ints perm;
  for (int axis = 0; axis < source->rank(); ++axis) {
    if (source->dim(axis) == 1) perm.push_back(axis);
  }
  for (const AxisGroup& group : *groups) {
    std::ranges::copy(places_of(group), std::back_inserter(places));
    perm.insert(perm.end(), group.inputs.begin(), group.inputs.end());
  }
  if (!std::ranges::is_sorted(places)) return nullptr;
  return b.reshape(transpose(b, source, perm), node.output()->shape());
}

// Possible if each sliced axis is only split, at a size that divides its whole length and start.
Val reshape_before_slice(ir::Builder& b, const Node& sliced, const Dims& shape) {
  Val source = sliced.inputs[0];
  const Dims& sizes = sliced.output()->shape();
  const auto groups = group_axes(sizes, shape);
  if (!groups || sliced.attributes().ints("steps") != Ints(sizes.size(), 1)) return nullptr;
  const auto is_cut = [&](int64_t axis) { return sizes[axis] != source->dim(axis); };
  for (int axis = 0; axis < source->rank(); ++axis) {
    if (sizes[axis] == 1 && is_cut(axis)) return nullptr;
  }
  Dims whole = shape;
  Dims starts(shape.size(), 0);
  for (const AxisGroup& group : *groups) {
    if (std::ranges::none_of(group.inputs, is_cut)) continue;
    if (group.inputs.size() > 1) return nullptr;
    const int64_t axis = group.inputs[0];
    Dim inner = 1;
    for (size_t i = 1; i < group.outputs.size(); ++i) inner = inner * shape[group.outputs[i]];
    const auto length = exact_div(source->dim(axis), inner);
    const auto start = exact_div(sliced.dims[axis], inner);
    if (!length || !start) return nullptr;
    whole[group.outputs[0]] = *length;
    starts[group.outputs[0]] = *start;
  }
  return b.slice(b.reshape(source, whole), starts, shape, Ints(shape.size(), 1));
}

}  // namespace

Ints inverse(const Ints& perm) {
  Ints result(perm.size());
  for (int64_t axis = 0; axis < std::ssize(perm); ++axis) result[perm[axis]] = axis;
  return result;
}

Val transpose(ir::Builder& b, Val x, const Ints& perm) {
  Val result = b.transpose(x, perm);
  const Node* node = result->produced_by(prim::kTranspose);
  if (!node || !moves_nothing(node->inputs[0]->shape(), node->attributes().ints("perm")))
    return result;
  return b.reshape(node->inputs[0], result->shape());
}

Val simplify_view(ir::Builder& b, const Node& node) {
  if (!node.op.primitive->has(kIsView)) return nullptr;
  Val x = node.inputs[0];
  if (node.is(prim::kTranspose)) {
    const Ints& perm = node.attributes().ints("perm");
    return x->produced_by(prim::kTranspose) || moves_nothing(x->shape(), perm)
               ? transpose(b, x, perm)
               : transpose_before_reshape(b, node);
  }
  if (!node.is(prim::kReshape) || node.attributes().has("checked_axis")) return nullptr;
  // This may skip an earlier reshape, and so come upon a transpose or a slice.
  Val simpler = b.reshape(x, node.dims);
  const Node* reshape = simpler->produced_by(prim::kReshape);
  if (!reshape) return simpler;
  Val source = reshape->inputs[0];
  Val moved = nullptr;
  if (const Node* earlier = source->produced_by(prim::kTranspose))
    moved = reshape_before_transpose(b, *earlier, node.dims);
  if (const Node* earlier = source->produced_by(prim::kSlice))
    moved = reshape_before_slice(b, *earlier, node.dims);
  return moved ? moved : source != x ? simpler : nullptr;
}

void simplify_views(ir::Module& module) {
  Rewriter::run(module,
                [](Rewriter& rewriter, Node& node) { return simplify_view(rewriter.b, node); });
}

}  // namespace oarlock::passes
