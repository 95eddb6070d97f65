#include "program/primitives/image.h"

#include <algorithm>
#include <climits>

#include "program/primitives/math.h"

namespace oarlock::prim {
namespace {

using Types = std::vector<Type>;

void require_float32(const ShapeContext& c) {
  for (int i = 0; i < c.input_count(); ++i) {
    if (c.input(i).dtype != DType::kFloat32) fail(ErrorKind::kModel, "the inputs must be float32");
  }
}

Types infer_group_moments(ShapeContext& c) {
  c.require_inputs(1, 1);
  require_float32(c);
  c.require_rank(0, 3, INT_MAX, "the image");
  c.attributes.number("epsilon");
  Type result = c.input(0);
  const int64_t groups = c.attributes.integer("groups");
  if (groups < 1) fail(ErrorKind::kModel, "the number of groups, {}, is not positive", groups);
  c.require_equal(floor_mod(result.dim(-1), groups), 0,
                  "the groups leave {} channels over instead of {}");
  std::fill(result.shape.begin() + 1, result.shape.end() - 1, 1);
  return {result, result};
}

Type join_parts(ShapeContext& c, int end) {
  c.require_rank(AssembledInputs::kFirstPart, 3, INT_MAX, "the image");
  Type joined = c.input(AssembledInputs::kFirstPart);
  for (int i = AssembledInputs::kFirstPart + 1; i < end; ++i) {
    c.require_rank(i, joined.rank(), joined.rank(), "a part of the image");
    for (int axis = 0; axis < joined.rank() - 1; ++axis) {
      joined.shape[axis] = c.require_equal(joined.dim(axis), c.input(i).dim(axis),
                                           "the parts of the image have sizes of {} and {}");
    }
    joined.shape.back() = joined.dim(-1) + c.input(i).dim(-1);
  }
  c.require_at_most(1, joined.dim(-1), "the image has {1} channels");
  return joined;
}

void check_prologue(ShapeContext& c, const AssembledInputs& inputs, const Type& joined) {
  const int operands = inputs.first_extra - inputs.first_operand;
  if (operands == 0 && !c.attributes.has("prologue")) return;
  const ScalarProgram& program = c.attributes.program("prologue");
  program.verify(std::vector(operands + 1, DType::kFloat32));
  if (program.result_type() != DType::kFloat32) {
    fail(ErrorKind::kModel, "a prologue works on float32");
  }
  for (int i = inputs.first_operand; i < inputs.first_extra; ++i)
    c.require_broadcasts_to(c.input(i).shape, joined.shape);
}

Types infer_assembled_conv(ShapeContext& c) {
  const int64_t parts = c.attributes.integer("parts");
  const int64_t operands = c.attributes.integer("operands");
  const int64_t outputs = c.attributes.integer("channels");
  if (parts < 1 || parts > c.input_count() || operands < 0 || operands > c.input_count() ||
      outputs < 0) {
    fail(ErrorKind::kModel, "{} parts, {} operands and {} channels do not suit {} inputs", parts,
         operands, outputs, c.input_count());
  }
  const AssembledInputs inputs(c.attributes);
  c.require_inputs(inputs.first_extra, INT_MAX);
  require_float32(c);
  Type result = join_parts(c, inputs.first_operand);
  check_prologue(c, inputs, result);
  c.require_rank(0, 3, 3, "the weight");
  const Dims packed{ceil_div(Dim(outputs), kPanelWidth), result.dim(-1), kPanelWidth};
  for (int axis = 0; axis < 3; ++axis) {
    c.require_equal(c.input(0).dim(axis), packed[axis],
                    "the weight has a size of {} instead of {}");
  }
  result.shape.back() = outputs;
  check_epilogue(c, inputs.first_extra, result);
  return {result};
}

}  // namespace

const Primitive kGroupMoments{"group_moments", infer_group_moments};
const Primitive kAssembledConv{"assembled_conv", infer_assembled_conv, kNoTraits, kAllInputs << 1};

}  // namespace oarlock::prim
