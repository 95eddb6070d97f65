#include "compiler/codegen/region_builder.h"

#include "base/math.h"
#include "compiler/codegen/schedule.h"

namespace oarlock::codegen {

int32_t RegionBuilder::new_integer(int64_t value) {
  region_.integers.push_back(value);
  return static_cast<int32_t>(region_.integers.size() - 1);
}

int32_t RegionBuilder::compute(DimOp op, int32_t a, int32_t b, int32_t c) {
  region_.size_code.push_back({op, new_integer(), a, b, c});
  return region_.size_code.back().target;
}

// Its operands' atoms have integers already.
int32_t RegionBuilder::integer_of(const DimAtom& atom) {
  if (atom.op == DimOp::kSymbol) {
    region_.symbols.push_back({inputs_.slot_of(atom.symbol), new_integer()});
    return region_.symbols.back().integer;
  }
  const Indices operands = integers_of(atom.operands);
  return compute(atom.op, operands[0], operands[1], operands.back());
}

int32_t RegionBuilder::integer_of(const DimPolynomial& polynomial) {
  int32_t sum = -1;
  for (const DimTerm& term : polynomial.terms) {
    int32_t product =
        term.coefficient == 1 && !term.factors.empty() ? -1 : integer_of(term.coefficient);
    for (const auto& atom : term.factors) {
      const int32_t factor = integers_.at(atom->facts.digest);
      product = product < 0 ? factor : compute(DimOp::kMul, product, factor);
    }
    sum = sum < 0 ? product : compute(DimOp::kAdd, sum, product);
  }
  return sum;
}

int32_t RegionBuilder::integer_of(const Dim& dim) {
  if (const auto found = integers_.find(dim.digest()); found != integers_.end())
    return found->second;
  visit_atoms(
      dim, [&](const DimAtom& atom) { return integers_.contains(atom.facts.digest); },
      [&](const DimAtom& atom) { integers_.emplace(atom.facts.digest, integer_of(atom)); });
  const int32_t integer =
      dim.is_constant() ? new_integer(dim.constant()) : integer_of(*dim.polynomial());
  return integers_[dim.digest()] = integer;
}

Indices RegionBuilder::integers_of(const Dims& dims) {
  Indices integers;
  for (const Dim& dim : dims) integers.push_back(integer_of(dim));
  return integers;
}

int32_t RegionBuilder::add_tensor(ir::Val value, Storage storage, int32_t index, int32_t source) {
  const auto tensor = static_cast<int32_t>(region_.tensors.size());
  region_.tensors.push_back(
      {value->dtype(), integers_of(value->shape()), storage, index, tensor, 0, source});
  auto bytes = static_cast<int64_t>(size_of(value->dtype()));
  for (const Dim& size : value->shape())
    bytes = saturating_mul(bytes, std::max<int64_t>(size.estimate(), 1));
  estimated_bytes_.push_back(bytes);
  return tensors_[value] = tensor;
}

int32_t RegionBuilder::tensor_of(ir::Val value) {
  if (const auto found = tensors_.find(value); found != tensors_.end()) return found->second;
  const auto [storage, index] = inputs_.locate(value);
  return add_tensor(value, storage, index, -1);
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
  for (const ShapeCheck& check : checks) {
    if (!checked_.insert(check.holds.digest()).second) continue;
    region_.checks.push_back({integer_of(check.holds), integer_of(check.a), integer_of(check.b),
                              std::string(check.message), source});
  }
}

void RegionBuilder::add(const ir::Node& node) {
  const int32_t source = node.origins.empty() ? -1 : node.origins[0];
  add_checks(node, source);
  Indices inputs;
  for (ir::Val input : node.inputs) inputs.push_back(tensor_of(input));
  if (node.op.primitive->has(kIsView)) {
    const int32_t view = add_tensor(node.output(), Storage::kView,
                                    static_cast<int32_t>(region_.views.size()), source);
    region_.tensors[view].root = region_.tensors[inputs[0]].root;
    region_.views.push_back({node.op, inputs[0], integers_of(node.dims)});
    return;
  }
  Step step{node.op,
            std::move(inputs),
            {},
            integers_of(node.dims),
            {node.origins.begin(), node.origins.end()}};
  for (ir::Val output : node.outputs)
    step.outputs.push_back(add_tensor(output, Storage::kArena, 0, source));
  region_.steps.push_back(std::move(step));
}

void RegionBuilder::export_to(ir::Val value, int32_t target) {
  const int32_t tensor = tensors_.at(value);
  RegionTensor& root = region_.tensors[region_.tensors[tensor].root];
  if (root.storage == Storage::kArena) root.storage = Storage::kOwned;
  region_.exports.push_back({tensor, target});
}

Region RegionBuilder::finish() {
  schedule(region_, estimated_bytes_);
  return std::move(region_);
}

}  // namespace oarlock::codegen
