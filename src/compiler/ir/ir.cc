#include "compiler/ir/ir.h"

#include <algorithm>

#include "program/lazy_buffer.h"
#include "program/limits.h"
#include "program/primitives/placement.h"

namespace oarlock::ir {
namespace {

// Compiling cannot be stopped, so a few bytes of a file must not ask it for any amount of work.
void check_evaluable(const Node& node) {
  constexpr int64_t kMostElements = int64_t{1} << 28;
  int64_t allowed = kMostElements;
  for (Val input : node.inputs) allowed = std::max(allowed, input->type.count().constant());
  for (Val output : node.outputs) {
    if (output->type.count().constant() <= allowed) continue;
    fail(ErrorKind::kModel,
         "it needs a constant that is computed by way of {}, but the limit is {} elements; store "
         "the constant in the model instead",
         to_string(output->type), kMostElements);
  }
}

}  // namespace

Node* Value::produced_by(const Primitive& primitive) const {
  return producer && producer->is(primitive) ? producer : nullptr;
}

int32_t Module::marker_of(const std::string& source_node) const {
  if (!markers) return kUnmarked;
  const auto found = markers->find(source_node);
  return found == markers->end() ? kUnmarked : found->second;
}

int32_t Module::requested_device(const std::string& source_node) const {
  const int32_t marker = marker_of(source_node);
  return marker == kUnmarked ? default_device : marker;
}

Val Module::new_value(Type type) {
  limits::check_rank(type.shape.size());
  Value& value = values_.emplace_back();
  value.id = static_cast<uint32_t>(values_.size() - 1);
  value.type = std::move(type);
  return &value;
}

Node* Module::new_node() { return &nodes_.emplace_back(); }

Val Module::constant(Tensor tensor, std::string name) {
  constexpr size_t kLargestShared = 1024;
  Val* shared = nullptr;
  if (name.empty() && tensor.dtype() != DType::kString && tensor.layout.bytes() <= kLargestShared) {
    Hasher hasher;
    hasher.add(tensor.dtype()).add(tensor.rank());
    for (const int64_t size : tensor.shape()) hasher.add(size);
    hasher.add(std::string_view(tensor.data<char>(), tensor.layout.bytes()));
    shared = &literals_[hasher.finish()];
    if (*shared) return *shared;
  }
  Val value = new_value(Type::tensor(tensor.dtype(), to_dims(tensor.shape())));
  value->constant = &constants_.emplace_back(Constant{std::move(tensor), std::move(name)});
  value->is_static = true;
  if (shared) *shared = value;
  return value;
}

const Tensor& Module::evaluate(Val value) {
  OARLOCK_ASSERT(value->is_static);
  Vals stack{value};
  while (!stack.empty()) {
    Val top = stack.back();
    if (evaluated_.contains(top)) {
      stack.pop_back();
    } else if (top->constant) {
      top->constant->baked = true;
      const Tensor tensor = contents_of(top->constant->tensor);
      evaluated_[top] = tensor.buffer->is_borrowed() ? tensor.clone() : tensor;
    } else {
      const Node& node = *top->producer;
      check_evaluable(node);
      std::vector<Tensor> inputs;
      for (Val input : node.inputs) {
        const auto found = evaluated_.find(input);
        if (found == evaluated_.end()) {
          stack.push_back(input);
        } else {
          inputs.push_back(found->second);
        }
      }
      if (inputs.size() < node.inputs.size()) continue;
      std::vector<Tensor> outputs = evaluator()(node.op, inputs, *to_constants(node.dims));
      for (size_t i = 0; i < outputs.size(); ++i)
        evaluated_[node.outputs[i]] = std::move(outputs[i]);
    }
  }
  return evaluated_[value];
}

int32_t device_of(Val value) {
  if (value->dtype() == DType::kString) return kHost;
  const Node* node = value->producer;
  const bool is_known = node && (!node->op.primitive->has(kIsControl) || node->is(prim::kToDevice));
  return is_known ? node->device : kAnywhere;
}

std::vector<Type> infer_types(const Node& node, std::vector<ShapeCheck>* checks) {
  SmallVector<const Type*, 8> types;
  for (Val input : node.inputs) {
    if (!input->type.is_ranked_tensor()) {
      fail(ErrorKind::kModel, "expected a tensor, but got {}", to_string(input->type));
    }
    types.push_back(&input->type);
  }
  ShapeContext context(types, node.op.attributes, node.dims);
  std::vector<Type> outputs = node.op.primitive->infer(context);
  if (checks) *checks = std::move(context.checks());
  return outputs;
}

void for_each_node(const Block& block, FunctionRef<void(Node&)> visit) {
  for (Node* node : block.nodes) {
    visit(*node);
    for (const Block& inner : node->blocks) for_each_node(inner, visit);
  }
}

}  // namespace oarlock::ir
