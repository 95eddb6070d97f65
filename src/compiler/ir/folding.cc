#include "compiler/ir/folding.h"

#include <algorithm>
#include <numeric>

#include "base/element.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::ir {
namespace {

constexpr int64_t kMaxLiteral = 256;

bool has_at_most(const Type& type, int64_t count) {
  return to_constants(type.shape) && type.count().constant() <= count;
}

bool holds_dims(DType dtype) {
  return dtype == DType::kInt64 || dtype == DType::kInt32 || dtype == DType::kBool;
}

std::optional<Vals> fold_literals(Builder& b, const Node& node) {
  std::vector<Tensor> inputs;
  for (Val input : node.inputs) inputs.push_back(b.module().evaluate(input));
  Vals outputs;
  for (Tensor& tensor : b.module().evaluator()(node.op, inputs, *to_constants(node.dims))) {
    outputs.push_back(b.constant(std::move(tensor)));
  }
  return outputs;
}

// Runs an operation that only moves elements on their positions, to learn where each one goes.
Dims rearrange(Builder& b, const Operation& op, const Vals& data, const Vals& indices,
               const Dims& dims) {
  Dims elements;
  std::vector<Tensor> inputs;
  for (Val input : data) {
    const Dims contents = *b.contents(input);
    Ints positions(contents.size());
    std::iota(positions.begin(), positions.end(), std::ssize(elements));
    inputs.push_back(
        Tensor::from_ints(DType::kInt64, Shape(*to_constants(input->shape())), positions));
    elements.insert(elements.end(), contents.begin(), contents.end());
  }
  for (Val input : indices) inputs.push_back(b.module().evaluate(input));
  Dims result;
  for (const int64_t position :
       b.module().evaluator()(op, inputs, *to_constants(dims))[0].to_ints()) {
    result.push_back(elements[position]);
  }
  return result;
}

std::optional<Dim> truncating_div(const Dim& a, const Dim& b) {
  if (b == 0 || b.lowest() < 0) return {};
  if (auto quotient = exact_div(a, b)) return quotient;
  return select(is_less(a, 0), -floor_div(-a, b), floor_div(a, b));
}

std::optional<Dim> apply_scalar(const ScalarInstruction& instruction, const Dims& results) {
  const Dim& a = results[instruction.operands[0]];
  const Dim& b = results[instruction.operands[1]];
  const bool logical = instruction.dtype == DType::kBool;
  const auto when = [](bool applies, const Dim& dim) {
    return applies ? std::optional(dim) : std::nullopt;
  };
  switch (instruction.op) {
    // clang-format off
    case ScalarOp::kCast: return logical ? 1 - is_equal(a, 0) : a;
    case ScalarOp::kSelect: return select(a, b, results[instruction.operands[2]]);
    case ScalarOp::kAdd: return a + b;
    case ScalarOp::kSub: return a - b;
    case ScalarOp::kMul: return a * b;
    case ScalarOp::kDiv: return truncating_div(a, b);
    case ScalarOp::kMod: return when(b.lowest() > 0, floor_mod(a, b));
    case ScalarOp::kMin: return min(a, b);
    case ScalarOp::kMax: return max(a, b);
    case ScalarOp::kNeg: return -a;
    case ScalarOp::kAbs: return select(is_less(a, 0), -a, a);
    case ScalarOp::kEqual: return is_equal(a, b);
    case ScalarOp::kLess: return is_less(a, b);
    case ScalarOp::kLessEqual: return 1 - is_less(b, a);
    case ScalarOp::kAnd: return when(logical, min(a, b));
    case ScalarOp::kOr: return when(logical, max(a, b));
    case ScalarOp::kXor: return when(logical, 1 - is_equal(a, b));
    case ScalarOp::kNot: return when(logical, 1 - a);
    default: return {};
      // clang-format on
  }
}

std::optional<Dims> fold_map(Builder& b, const Node& node, const Type& type) {
  const ScalarProgram& program = node.attributes().program("program");
  const auto on_dims = [](const ScalarInstruction& i) { return holds_dims(i.dtype); };
  if (!std::ranges::all_of(program.code, on_dims)) return {};
  std::vector<Dims> inputs;
  for (Val input : node.inputs) {
    inputs.push_back(input->shape() == type.shape
                         ? *b.contents(input)
                         : rearrange(b, {&prim::kBroadcast, {}}, {input}, {}, type.shape));
  }
  Dims elements(type.count().constant());
  for (size_t element = 0; element < elements.size(); ++element) {
    Dims results;
    for (const ScalarInstruction& instruction : program.code) {
      if (instruction.op == ScalarOp::kInput) {
        results.push_back(inputs[instruction.immediate][element]);
      } else if (instruction.op == ScalarOp::kConstant) {
        results.emplace_back(load_as_int(instruction.dtype, &instruction.immediate));
      } else if (const auto result = apply_scalar(instruction, results)) {
        // A symbolic size is taken to fit, but a constant beside it may well be "to the end".
        const bool wraps = instruction.dtype == DType::kInt32 && result->is_constant();
        results.push_back(wraps ? Dim(static_cast<int32_t>(result->constant())) : *result);
      } else {
        return {};
      }
    }
    elements[element] = results.back();
  }
  return elements;
}

std::optional<Dims> fold_symbolically(Builder& b, const Node& node, const Type& type) {
  if (node.op.primitive->has(kIsView) || node.is(prim::kConcat)) {
    return rearrange(b, node.op, node.inputs, {}, node.dims);
  }
  if (node.is(prim::kGather) && node.inputs[1]->constant) {
    return rearrange(b, node.op, {node.inputs[0]}, {node.inputs[1]}, node.dims);
  }
  if (node.is(prim::kReduce) && type.count() == 1 && node.attributes().text("kind") == "prod") {
    return Dims{product(*b.contents(node.inputs[0]))};
  }
  if (node.is(prim::kMap)) return fold_map(b, node, type);
  return {};
}

}  // namespace

bool is_literal(const Value& value) {
  if (!value.constant) return false;
  const int64_t count = value.constant->tensor.count();
  if (value.constant->name.empty()) return count <= kMaxLiteral;
  // A vector of one float may be the bias of a layer with one output, which must stay a weight.
  if (is_float(value.dtype())) return value.rank() == 0 || count == 0;
  return count <= (holds_dims(value.dtype()) ? kMaxContents : 1);
}

std::optional<Vals> try_fold(Builder& b, const Node& node, const std::vector<Type>& types) {
  const auto is_small = [](const Type& type) { return has_at_most(type, kMaxLiteral); };
  const auto literal = [](Val input) { return is_literal(*input); };
  const auto symbolic = [](Val input) {
    return (is_literal(*input) || input->produced_by(prim::kFromDims)) &&
           holds_dims(input->dtype()) && has_at_most(input->type, kMaxContents);
  };
  if (!node.is_pure() || !std::ranges::all_of(types, is_small) || !to_constants(node.dims))
    return {};
  try {
    if (std::ranges::all_of(node.inputs, literal)) return fold_literals(b, node);
    if (!std::ranges::all_of(node.inputs, symbolic) || !has_at_most(types[0], kMaxContents))
      return {};
    const std::optional<Dims> elements = fold_symbolically(b, node, types[0]);
    if (!elements) return {};
    return Vals{b.from_dims(*elements, types[0].dtype, *to_constants(types[0].shape))};
  } catch (const Error& error) {
    // A bad index, say. The node stays, and reports it if it ever runs.
    if (error.kind() != ErrorKind::kInput) throw;
    return {};
  }
}

}  // namespace oarlock::ir
