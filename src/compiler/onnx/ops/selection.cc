#include "compiler/onnx/ops/selection.h"

#include "core/strings.h"
#include "program/primitives/indexing.h"
#include "program/primitives/ordering.h"

namespace oarlock::onnx {
namespace {

Attributes along(Val x, int64_t axis) {
  return {{"axis", int64_t{normalize_axis(axis, x->rank())}}};
}

void set_flag(Attributes& attributes, std::string_view name, bool value) {
  if (value) attributes.set(name, int64_t{1});
}

}  // namespace

Val zero_of(Builder& b, DType dtype) {
  return dtype == DType::kString ? b.constant(make_string_tensor({}, {""})) : b.scalar(dtype, 0);
}

Val checked_up_to(Builder& b, Val values, const Dim& greatest, const std::string& what) {
  return b.apply(prim::kCheckRange, {values}, {{"what", what}}, {0, greatest});
}

Val flatten(Builder& b, Val x) { return b.reshape(x, {x->type.count()}); }

Val find_true(Builder& b, Val mask) {
  return b.apply(prim::kFindTrue, {mask}, {}, b.read_sizes(b.apply(prim::kCountTrue, {mask})));
}

Val compress(Builder& b, Val x, Val keep, int64_t axis) {
  return b.gather(x, flatten(b, find_true(b, keep)), axis);
}

Val scatter_elements(Builder& b, Val x, Val indices, Val updates, int64_t axis,
                     std::string reduction) {
  const DType dtype = x->dtype();
  if (dtype == DType::kBool && reduction == "add") reduction = "max";
  if (dtype == DType::kBool && reduction == "mul") reduction = "min";
  if (reduction != "none" && updates->dtype() == dtype) {
    x = b.cast(x, compute_type(dtype));
    updates = b.cast(updates, compute_type(dtype));
  }
  Attributes attributes = along(x, axis);
  attributes.set("reduction", std::move(reduction));
  return b.cast(b.apply(prim::kScatterElements, {x, indices, updates}, attributes), dtype);
}

Val arg_reduce(Builder& b, Val x, int64_t axis, bool largest, bool last) {
  Attributes attributes = along(x, axis);
  set_flag(attributes, "largest", largest);
  set_flag(attributes, "last", last);
  return b.apply(prim::kArgReduce, {x}, attributes);
}

Val cumulative(Builder& b, const std::string& kind, Val x, int64_t axis, bool exclusive,
               bool reverse) {
  Attributes attributes = along(x, axis);
  attributes.set("kind", kind);
  set_flag(attributes, "exclusive", exclusive);
  set_flag(attributes, "reverse", reverse);
  return b.apply(prim::kCumulative, {x}, attributes);
}

UniqueRows unique_rows(Builder& b, Val rows, bool sorted) {
  const Vals outputs = b.add_node(prim::kUnique, {rows}, {{"sorted", int64_t{sorted}}});
  const Dim count = b.read_sizes(outputs[3])[0];
  return {b.slice(outputs[0], 0, 0, count), outputs[1], b.slice(outputs[2], 0, 0, count)};
}

Val find_rows(Builder& b, Val rows, Val keys) {
  Val order = unique_rows(b, keys, true).first;
  Val rank = b.apply(prim::kLookup, {rows, b.gather(keys, order, 0)});
  return b.gather(b.concat({order, b.from_dims({keys->dim(0)})}, 0), rank, 0);
}

Val find_elements(Builder& b, Val x, Val keys) {
  return find_rows(b, b.unsqueeze(x, {-1}), b.unsqueeze(keys, {-1}));
}

}  // namespace oarlock::onnx
