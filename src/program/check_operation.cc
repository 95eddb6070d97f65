#include "program/check_operation.h"

#include "program/primitives/math.h"

namespace oarlock {
namespace {

Type checked_type_of(const Layout& layout, bool may_be_strided) {
  if (!dtype_from_onnx(static_cast<int64_t>(layout.dtype)) ||
      layout.strides.size() != layout.shape.size()) {
    fail(ErrorKind::kModel, "an operand's layout is malformed");
  }
  Layout::dense(layout.dtype, layout.shape);  // Refuses negative and huge sizes.
  if (!may_be_strided && !layout.is_dense()) fail(ErrorKind::kModel, "an operand must be dense");
  return Type::tensor(layout.dtype, to_dims(layout.shape));
}

}  // namespace

std::vector<Type> apply_shape_rule(const Operation& op, std::span<const Type* const> inputs,
                                   std::span<const Dim> dims, std::vector<ShapeCheck>& checks) {
  if (!op.primitive->infer) fail(ErrorKind::kModel, "it has no kernel");
  for (const Type* input : inputs) {
    const bool is_narrow = is_float(input->dtype) && compute_type(input->dtype) != input->dtype;
    if (is_narrow && op.primitive->has(kComputesWide)) {
      fail(ErrorKind::kModel, "it does not compute on {}", name_of(input->dtype));
    }
  }
  ShapeContext context(inputs, op.attributes, dims);
  std::vector<Type> outputs = op.primitive->infer(context);
  checks.insert(checks.end(), context.checks().begin(), context.checks().end());
  return outputs;
}

bool takes_strided_input(const Operation& op, size_t input) {
  const bool is_packed = op.is(prim::kMatMul) && input == 1 && op.attributes.has("packed_columns");
  return op.primitive->takes_strides(input) && !is_packed;
}

void check_operation(const Operation& op, std::span<const Layout> inputs,
                     std::span<const Layout> outputs, std::span<const int64_t> dims) try {
  if (op.primitive->has(kIsView)) fail(ErrorKind::kModel, "it has no kernel");
  std::vector<Type> types;
  std::vector<const Type*> pointers;
  types.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    pointers.push_back(&types.emplace_back(checked_type_of(inputs[i], takes_strided_input(op, i))));
  }
  std::vector<ShapeCheck> checks;  // Stays empty: there are no symbols.
  const std::vector<Type> expected = apply_shape_rule(op, pointers, to_dims(dims), checks);
  if (expected.size() != outputs.size()) {
    fail(ErrorKind::kModel, "it has {} outputs, not {}", expected.size(), outputs.size());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const Type given = checked_type_of(outputs[i], false); given != expected[i]) {
      fail(ErrorKind::kModel, "it gives {}, not {}", to_string(expected[i]), to_string(given));
    }
  }
} catch (const Error& error) {
  fail(ErrorKind::kModel, "invalid '{}' operation: {}", op.primitive->name, error.what());
}

}  // namespace oarlock
