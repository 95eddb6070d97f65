#include "program/primitives/math.h"

#include <climits>

namespace oarlock::prim {
namespace {

using Types = std::vector<Type>;

void require_numbers(const Type& type) {
  if (!is_float(type.dtype) && !is_integer(type.dtype)) {
    fail(ErrorKind::kModel, "expected numbers, not {}", name_of(type.dtype));
  }
}

Types infer_map(ShapeContext& c) {
  Dims shape;
  std::vector<DType> dtypes;
  for (int i = 0; i < c.input_count(); ++i) {
    shape = c.broadcast_shapes(shape, c.input(i).shape);
    dtypes.push_back(c.input(i).dtype);
  }
  const ScalarProgram& program = c.attributes.program("program");
  program.verify(dtypes);
  return {Type::tensor(program.result_type(), shape)};
}

Types infer_matmul(ShapeContext& c) {
  constexpr std::string_view kMismatch = "cannot multiply {} columns by {} rows";
  c.require_rank(0, 2, INT_MAX, "the left operand");
  c.require_rank(1, 2, INT_MAX, "the right operand");
  c.require_same_dtype(0, 1);
  const Type& a = c.input(0);
  const Type& b = c.input(1);
  require_numbers(a);
  Type result = a;
  c.require_equal(a.dim(-1), b.dim(-2), kMismatch);
  if (c.attributes.has("packed_columns")) {
    const Dim columns = c.attributes.integer("packed_columns");
    if (b.shape != Dims{ceil_div(columns, kPanelWidth), b.dim(-2), kPanelWidth}) {
      fail(ErrorKind::kModel, "{} is not a packed matrix", to_string(b));
    }
    result.shape.back() = columns;
  } else {
    result.shape = c.broadcast_shapes({a.shape.begin(), a.shape.end() - 2},
                                      {b.shape.begin(), b.shape.end() - 2});
    result.shape.push_back(a.dim(-2));
    result.shape.push_back(b.dim(-1));
  }
  check_epilogue(c, 2, result);
  return {result};
}

Types infer_reduce(ShapeContext& c) {
  c.require_inputs(1, 1);
  Type result = c.input(0);
  const std::string& kind = c.attributes.text("kind");
  const bool is_extreme = kind == "min" || kind == "max";
  if (!is_extreme && kind != "sum" && kind != "mean" && kind != "prod") {
    fail(ErrorKind::kModel, "unknown reduction '{}'", kind);
  }
  if (!is_extreme || result.dtype != DType::kBool) require_numbers(result);
  int64_t previous = -1;
  for (const int64_t axis : c.attributes.ints("axes")) {
    if (axis <= previous) fail(ErrorKind::kModel, "the axes of a reduction must ascend");
    result.shape[normalize_axis(axis, result.rank())] = 1;
    previous = axis;
  }
  return {result};
}

Types infer_softmax(ShapeContext& c) {
  c.require_inputs(1, 1);
  c.require_float(0);
  c.axis("axis", c.input(0).rank());
  return {c.input(0)};
}

Types infer_norm(ShapeContext& c) {
  c.require_inputs(1, 3);
  c.require_float(0);
  c.attributes.number("epsilon");
  const Type& x = c.input(0);
  const int axis = c.axis("axis", x.rank());
  for (int i = 1; i < c.input_count(); ++i) {
    c.require_same_dtype(0, i);
    c.require_rank(i, 1, 1, "the scale or bias");
    c.require_equal(c.input(i).dim(0), x.dim(axis),
                    "the scale or bias has {} elements, but the normalised axis has {}");
  }
  return {x};
}

Types infer_attention(ShapeContext& c) {
  c.require_inputs(3, 5);
  c.require_float(0);
  c.attributes.number("scale");
  for (int i = 0; i < 3; ++i) c.require_rank(i, 4, 4, "each of query, key and value");
  for (int i = 1; i < c.input_count(); ++i) c.require_same_dtype(0, i);
  const Type& q = c.input(0);
  const Type& k = c.input(1);
  const Type& v = c.input(2);
  c.require_equal(q.dim(0), k.dim(0), "the query's batch is {}, but the key's is {}");
  c.require_equal(q.dim(0), v.dim(0), "the query's batch is {}, but the value's is {}");
  c.require_equal(k.dim(1), v.dim(1), "there are {} key heads, but {} value heads");
  c.require(is_equal(floor_mod(q.dim(1), k.dim(1)), 0),
            "{} query heads cannot share {} key heads evenly", q.dim(1), k.dim(1));
  c.require_equal(k.dim(2), v.dim(2), "there are {} keys, but {} values");
  c.require_equal(q.dim(3), k.dim(3), "a query has {} elements, but a key has {}");
  for (int i = 3; i < c.input_count(); ++i) {
    const Dims& mask = c.input(i).shape;
    const Dim period = mask.size() == 4 && c.attributes.flag("repeat_masks") ? mask[0] : q.dim(0);
    if (period != q.dim(0)) {
      c.require(is_equal(floor_div(q.dim(0), period) * period, q.dim(0)),
                "a mask's batch of {} does not divide the query's of {}", period, q.dim(0));
    }
    c.require_broadcasts_to(mask, {period, q.dim(1), q.dim(2), k.dim(2)});
  }
  return {Type::tensor(q.dtype, {q.dim(0), q.dim(2), q.dim(1), v.dim(3)})};
}

}  // namespace

void check_epilogue(ShapeContext& c, int first_extra, const Type& result) {
  if (!c.attributes.has("epilogue")) return c.require_inputs(first_extra, first_extra);
  const ScalarProgram& program = c.attributes.program("epilogue");
  program.verify(std::vector(c.input_count() - first_extra + 1, DType::kFloat32));
  if (result.dtype != DType::kFloat32 || program.result_type() != DType::kFloat32) {
    fail(ErrorKind::kModel, "an epilogue works on float32");
  }
  for (int i = first_extra; i < c.input_count(); ++i) {
    if (c.input(i).dtype != DType::kFloat32) fail(ErrorKind::kModel, "an extra must be float32");
    c.require_broadcasts_to(c.input(i).shape, result.shape);
  }
}

const Primitive kMap{"map", infer_map, kNoTraits, kAllInputs};
const Primitive kMatMul{"matmul", infer_matmul, kComputesWide, 0b11};
const Primitive kReduce{"reduce", infer_reduce, kComputesWide};
const Primitive kSoftmax{"softmax", infer_softmax, kComputesWide};
const Primitive kNorm{"norm", infer_norm, kComputesWide};
const Primitive kAttention{"attention", infer_attention, kComputesWide, kAllInputs};

}  // namespace oarlock::prim
