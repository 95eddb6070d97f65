#include "compiler/codegen/region_builder.h"

#include "base/math.h"
#include "compiler/codegen/schedule.h"
#include "program/primitives/placement.h"

namespace oarlock::codegen {

int32_t RegionBuilder::add_tensor(ir::Val value, int32_t device, Storage storage, int32_t index,
                                  int32_t source) {
  const auto tensor = static_cast<int32_t>(region_.tensors.size());
  region_.tensors.push_back(
      {value->dtype(), sizes_.integers_of(value->shape()), storage, index, tensor, device, source});
  auto bytes = static_cast<int64_t>(size_of(value->dtype()));
  for (const Dim& size : value->shape())
    bytes = saturating_mul(bytes, std::max<int64_t>(size.estimate(), 1));
  estimated_bytes_.push_back(bytes);
  return tensors_[key_of(value, device)] = tensor;
}

int32_t RegionBuilder::tensor_of(ir::Val value, int32_t device) {
  if (const auto found = tensors_.find(key_of(value, device)); found != tensors_.end())
    return found->second;
  const auto [storage, index] = inputs_.locate(value, device);
  return add_tensor(value, device, storage, index, -1);
}

// The shape rule is applied to the node as it now stands, so kernels are safe whatever passes did.
void RegionBuilder::add_checks(const ir::Node& node, int32_t source) {
  std::vector<ShapeCheck> checks;
  const std::vector<Type> types = ir::infer_types(node, &checks);
  for (size_t i = 0; i < types.size(); ++i) {
    for (int axis = 0; axis < types[i].rank(); ++axis) {
      const Dim& inferred = types[i].shape[axis];
      const Dim& assumed = node.outputs[i]->dim(axis);
      if (inferred == assumed) continue;
      checks.push_back(
          {is_equal(inferred, assumed), "sizes {} and {} must be equal", inferred, assumed});
    }
  }
  for (const ShapeCheck& check : checks) sizes_.add_check(check, source);
}

void RegionBuilder::add(const ir::Node& node) {
  const int32_t source = node.origins.empty() ? -1 : node.origins[0];
  add_checks(node, source);
  const int32_t read_on = node.is(prim::kDeviceCopy) ? device_of(node.inputs[0]) : node.device;
  Indices inputs;
  for (ir::Val input : node.inputs) inputs.push_back(tensor_of(input, read_on));
  if (node.op.primitive->has(kIsView)) {
    const int32_t view = add_tensor(node.output(), node.device, Storage::kView,
                                    static_cast<int32_t>(region_.views.size()), source);
    region_.tensors[view].root = region_.tensors[inputs[0]].root;
    region_.views.push_back({node.op, inputs[0], sizes_.integers_of(node.dims)});
    return;
  }
  Step step{node.op,
            std::move(inputs),
            {},
            sizes_.integers_of(node.dims),
            {node.origins.begin(), node.origins.end()},
            node.device == kHost ? read_on : node.device};
  for (ir::Val output : node.outputs)
    step.outputs.push_back(add_tensor(output, node.device, Storage::kArena, 0, source));
  region_.steps.push_back(std::move(step));
}

void RegionBuilder::export_to(ir::Val value, int32_t target) {
  const int32_t tensor = tensors_.at(key_of(value, value->producer->device));
  RegionTensor& root = region_.tensors[region_.tensors[tensor].root];
  if (root.storage == Storage::kArena) root.storage = Storage::kOwned;
  region_.exports.push_back({tensor, target});
}

Region RegionBuilder::finish() {
  schedule(region_, estimated_bytes_);
  return std::move(region_);
}

}  // namespace oarlock::codegen
