#include "compiler/ir/builder.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "compiler/ir/folding.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::ir {
namespace {

bool is_narrow_float(Val value) {
  return is_float(value->dtype()) && compute_type(value->dtype()) != value->dtype();
}

std::vector<bool> axis_mask(const Ints& axes, int rank) {
  std::vector<bool> mask(rank);
  for (const int64_t axis : axes) mask[normalize_axis(axis, rank)] = true;
  return mask;
}

}  // namespace

Vals Builder::add_node(const Primitive& primitive, Vals inputs, Attributes attributes, Dims dims) {
  OARLOCK_ASSERT(!primitive.has(kIsControl));
  if (primitive.has(kComputesWide) && std::ranges::any_of(inputs, is_narrow_float)) {
    return add_wide(primitive, std::move(inputs), std::move(attributes), std::move(dims));
  }
  Node draft{{&primitive, std::move(attributes)}, std::move(inputs), std::move(dims)};
  std::vector<Type> types = infer_types(draft);
  if (auto folded = try_fold(*this, draft, types)) return *folded;

  const bool is_static = draft.is_pure() && to_constants(draft.dims) &&
                         std::ranges::all_of(draft.inputs, &Value::is_static);
  Node* node = append(primitive, std::move(draft.inputs), std::move(draft.op.attributes));
  node->dims = std::move(draft.dims);
  for (Type& type : types) add_output(*node, std::move(type))->is_static = is_static;
  return node->outputs;
}

Vals Builder::add_wide(const Primitive& primitive, Vals inputs, Attributes attributes, Dims dims) {
  const DType narrow = is_narrow_float(inputs[0]) ? inputs[0]->dtype() : DType::kFloat32;
  for (Val& input : inputs) {
    if (is_narrow_float(input)) input = cast(input, DType::kFloat32);
  }
  Vals outputs = add_node(primitive, std::move(inputs), std::move(attributes), std::move(dims));
  for (Val& output : outputs) {
    if (output->dtype() == DType::kFloat32) output = cast(output, narrow);
  }
  return outputs;
}

Val Builder::apply(const Primitive& primitive, Vals inputs, Attributes attributes, Dims dims) {
  return add_node(primitive, std::move(inputs), std::move(attributes), std::move(dims))[0];
}

Node* Builder::append(const Primitive& primitive, Vals inputs, Attributes attributes) {
  Node* node = module_.new_node();
  node->op = {&primitive, std::move(attributes)};
  node->inputs = std::move(inputs);
  node->origins = origins;
  node->on_device = on_device;
  node->device = device;
  nodes_.push_back(node);
  return node;
}

Val Builder::add_output(Node& node, Type type) {
  Val output = module_.new_value(std::move(type));
  output->producer = &node;
  node.outputs.push_back(output);
  return output;
}

Val Builder::scalar(DType dtype, double value) {
  return constant(Tensor::from_doubles(dtype, {}, {&value, 1}));
}

Val Builder::full(const Dims& shape, DType dtype, double value) {
  return broadcast(scalar(dtype, value), shape);
}

Val Builder::from_dims(const Dims& elements) {
  return from_dims(elements, DType::kInt64, {std::ssize(elements)});
}

Val Builder::from_dims(const Dims& elements, DType dtype, const Ints& shape) {
  if (const auto values = to_constants(elements)) {
    return constant(Tensor::from_ints(dtype, Shape(shape), *values));
  }
  return apply(prim::kFromDims, {}, {{"dtype", as_attribute(dtype)}, {"shape", shape}}, elements);
}

Val Builder::from_dim(const Dim& element, DType dtype) {
  return cast(from_dims({element}, DType::kInt64, {}), dtype);
}

Val Builder::iota(const Dim& count, int axis, int rank) {
  Dims shape(rank, 1);
  shape[normalize_axis(axis, rank)] = count;
  return reshape(apply(prim::kIota, {}, {}, {count}), shape);
}

std::optional<Dims> Builder::contents(Val x) {
  if (const Node* node = x->produced_by(prim::kFromDims)) return node->dims;
  const bool integral = is_integer(x->dtype()) || x->dtype() == DType::kBool;
  if (!x->is_static || !integral || x->type.count().constant() > kMaxContents) return {};
  return to_dims(module_.evaluate(x).to_ints());
}

Val Builder::map(ScalarOp op, std::initializer_list<Operand> operands) {
  const auto* first_typed = operands.begin() + (op == ScalarOp::kSelect ? 1 : 0);
  const auto* typed = std::find_if(first_typed, operands.end(), [](auto& o) { return o.value; });
  OARLOCK_ASSERT(typed != operands.end());
  const DType dtype = typed->value->dtype();
  const DType compute = op == ScalarOp::kSelect ? dtype : compute_type(dtype);

  ScalarProgram program;
  Vals inputs;
  std::vector<int32_t> arguments;
  for (const Operand& operand : operands) {
    if (!operand.value) {
      arguments.push_back(program.constant(compute, operand.number));
      continue;
    }
    const int32_t input = program.input(static_cast<int>(inputs.size()), operand.value->dtype());
    const bool widens = operand.value->dtype() == dtype;
    arguments.push_back(widens ? program.convert(ScalarOp::kCast, input, compute) : input);
    inputs.push_back(operand.value);
  }
  int32_t result = program.apply(op, arguments);
  if (program.code[result].dtype == compute)
    result = program.convert(ScalarOp::kCast, result, dtype);
  program.finish(result);
  return map(std::move(program), std::move(inputs));
}

Val Builder::map(ScalarProgram program, Vals inputs) {
  return apply(prim::kMap, std::move(inputs), {{"program", std::move(program)}});
}

Val Builder::cast(Val x, DType to, ScalarOp how) {
  if (x->dtype() == to) return x;
  ScalarProgram program;
  program.convert(how, program.input(0, x->dtype()), to);
  return map(std::move(program), {x});
}

Val Builder::reshape(Val x, Dims shape) {
  if (shape == x->shape()) return x;
  // An earlier reshape is skipped only if that drops no check.
  const Node* earlier = x->produced_by(prim::kReshape);
  if (earlier && earlier->inputs[0]->type.count() == x->type.count() &&
      !earlier->attributes().has("checked_axis")) {
    x = earlier->inputs[0];
  }
  return shape == x->shape() ? x : apply(prim::kReshape, {x}, {}, std::move(shape));
}

Val Builder::squeeze(Val x, const Ints& axes) {
  const std::vector<bool> dropped = axis_mask(axes, x->rank());
  Dims shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (!dropped[axis]) {
      shape.push_back(x->dim(axis));
    } else if (is_equal(x->dim(axis), 1) == 0) {
      fail(ErrorKind::kModel, "cannot squeeze axis {} of {}", axis, to_string(x->type));
    }
  }
  return reshape(x, shape);
}

Val Builder::unsqueeze(Val x, const Ints& axes) {
  const std::vector<bool> added = axis_mask(axes, x->rank() + static_cast<int>(axes.size()));
  if (std::ranges::count(added, true) != std::ssize(axes)) {
    fail(ErrorKind::kModel, "the axes [{}] repeat", join(axes));
  }
  Dims shape;
  int next = 0;
  for (const bool is_new : added) shape.push_back(is_new ? Dim(1) : x->dim(next++));
  return reshape(x, shape);
}

Val Builder::transpose(Val x, Ints perm) {
  for (int64_t& axis : perm) axis = normalize_axis(axis, x->rank());
  if (const Node* earlier = x->produced_by(prim::kTranspose)) {
    for (int64_t& axis : perm) axis = earlier->attributes().ints("perm")[axis];
    x = earlier->inputs[0];
  }
  const auto unordered = std::ranges::adjacent_find(perm, std::greater_equal());
  if (unordered == perm.end() && std::ssize(perm) == x->rank()) return x;
  return apply(prim::kTranspose, {x}, {{"perm", std::move(perm)}});
}

Val Builder::move_axis(Val x, int64_t from, int64_t to) {
  const int source = normalize_axis(from, x->rank());
  Ints perm(x->rank());
  std::iota(perm.begin(), perm.end(), 0);
  perm.erase(perm.begin() + source);
  perm.insert(perm.begin() + normalize_axis(to, x->rank()), source);
  return transpose(x, std::move(perm));
}

Val Builder::broadcast(Val x, Dims shape) {
  return shape == x->shape() ? x : apply(prim::kBroadcast, {x}, {}, std::move(shape));
}

Val Builder::slice(Val x, Dims starts, const Dims& sizes, Ints steps) {
  if (sizes == x->shape() && starts == Dims(x->rank(), 0) && steps == Ints(x->rank(), 1)) return x;
  starts.insert(starts.end(), sizes.begin(), sizes.end());
  return apply(prim::kSlice, {x}, {{"steps", std::move(steps)}}, std::move(starts));
}

Val Builder::slice(Val x, int64_t axis, const Dim& start, const Dim& size, int64_t step) {
  const int index = normalize_axis(axis, x->rank());
  Dims starts(x->rank(), 0);
  Dims sizes = x->shape();
  Ints steps(x->rank(), 1);
  starts[index] = start;
  sizes[index] = size;
  steps[index] = step;
  return slice(x, std::move(starts), sizes, std::move(steps));
}

Val Builder::concat(Vals parts, int64_t axis) {
  if (parts.empty()) fail(ErrorKind::kModel, "there is nothing to concatenate");
  const int64_t index = normalize_axis(axis, parts[0]->rank());
  return parts.size() == 1 ? parts[0] : apply(prim::kConcat, std::move(parts), {{"axis", index}});
}

Val Builder::pad(Val x, Dims before, const Dims& after, Val fill, const std::string& mode) {
  before.insert(before.end(), after.begin(), after.end());
  if (before == Dims(2 * x->shape().size(), 0)) return x;
  if (!fill) {
    Tensor zero = Tensor::allocate(x->dtype(), {});
    std::fill_n(zero.data(), zero.layout.bytes(), std::byte{0});
    fill = constant(std::move(zero));
  }
  return apply(prim::kPad, {x, fill}, {{"mode", mode}}, std::move(before));
}

Val Builder::gather(Val x, Val indices, int64_t axis) {
  return apply(prim::kGather, {x, indices}, {{"axis", int64_t{normalize_axis(axis, x->rank())}}});
}

Val Builder::matmul(Val a, Val b) {
  if (b->rank() == 1) return squeeze(matmul(a, unsqueeze(b, {1})), {-1});
  if (a->rank() == 1) return squeeze(matmul(unsqueeze(a, {0}), b), {-2});
  return apply(prim::kMatMul, {a, b});
}

Val Builder::reduce(const std::string& kind, Val x, const Ints& axes, bool keep_dims) {
  const std::vector<bool> reduced = axis_mask(axes, x->rank());
  Ints ascending;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (reduced[axis]) ascending.push_back(axis);
  }
  if (ascending.empty()) return x;
  Val result = apply(prim::kReduce, {x}, {{"kind", kind}, {"axes", ascending}});
  return keep_dims ? result : squeeze(result, ascending);
}

Val Builder::softmax(Val x, int64_t axis, bool log) {
  Attributes attributes{{"axis", int64_t{normalize_axis(axis, x->rank())}}};
  if (log) attributes.set("log", int64_t{1});
  return apply(prim::kSoftmax, {x}, std::move(attributes));
}

Val Builder::norm(Val x, int64_t axis, double epsilon, bool center, Val scale, Val bias) {
  Vals inputs{x};
  if (scale || bias) inputs.push_back(scale ? scale : full({x->dim(axis)}, x->dtype(), 1));
  if (bias) inputs.push_back(bias);
  return apply(prim::kNorm, std::move(inputs),
               {{"axis", int64_t{normalize_axis(axis, x->rank())}},
                {"epsilon", epsilon},
                {"center", int64_t{center}}});
}

}  // namespace oarlock::ir
