#include "program/primitives/sampling.h"

#include <algorithm>

#include "base/text.h"

namespace oarlock::prim {
namespace {

using Types = std::vector<Type>;

constexpr int64_t kMostSamples = 1024;

void require_choice(const ShapeContext& c, std::string_view name,
                    std::initializer_list<std::string_view> choices) {
  const std::string& given = c.attributes.text(name);
  if (std::ranges::find(choices, given) == choices.end()) {
    fail(ErrorKind::kModel, "the {} '{}' is not one of: {}", name, given, join(choices));
  }
}

void require_indices(const ShapeContext& c, int input, DType dtype) {
  c.require_rank(input, 1, 1, "the list of indices");
  if (c.input(input).dtype != dtype) fail(ErrorKind::kModel, "indices must be {}", name_of(dtype));
}

Types infer_resample(ShapeContext& c) {
  c.require_inputs(3, 3);
  c.require_float(0);
  require_indices(c, 1, DType::kInt32);
  c.require_same_dtype(0, 2);
  c.require_rank(2, 2, 2, "the table of weights");
  Type result = c.input(0);
  Dim& size = result.shape[c.axis("axis", result.rank())];
  const Dim count = c.require_equal(c.input(1).dim(0), c.input(2).dim(1),
                                    "there are {} positions, but weights for {}");
  c.require(max(is_equal(count, 0), is_less(0, size)), "cannot resize an empty axis to {}", count);
  size = count;
  return {result};
}

Types infer_sample(ShapeContext& c) {
  c.require_inputs(2, 2);
  c.require_float(0);
  c.require_same_dtype(0, 1);
  c.require_rank(0, 3, 10, "the input");
  c.require_rank(1, 3, 3, "the list of points");
  require_choice(c, "mode", {"nearest", "linear", "cubic"});
  require_choice(c, "padding", {"zeros", "border", "reflection"});
  const Type& x = c.input(0);
  const Type& points = c.input(1);
  c.require_equal(points.dim(2), x.rank() - 2, "a point has {} coordinates for {} spatial axes");
  const Dim batch =
      c.require_equal(x.dim(0), points.dim(0), "there are {} images, but points for {}");
  return {Type::tensor(x.dtype, {batch, points.dim(1), x.dim(-1)})};
}

Types infer_box_pool(ShapeContext& c) {
  c.require_inputs(3, 3);
  c.require_float(0);
  c.require_same_dtype(0, 1);
  c.require_rank(0, 4, 4, "the input");
  c.require_rank(1, 2, 2, "the list of boxes");
  require_indices(c, 2, DType::kInt64);
  require_choice(c, "kind", {"mean", "max", "element_max"});
  c.require_equal(c.input(1).dim(1), 4, "a box has {} coordinates instead of {}");
  const Dim count = c.require_equal(c.input(1).dim(0), c.input(2).dim(0),
                                    "there are {} boxes, but {} batch indices");
  const int64_t rows = c.attributes.integer("rows");
  const int64_t columns = c.attributes.integer("columns");
  if (rows < 1 || columns < 1) fail(ErrorKind::kModel, "cannot pool to {} by {}", rows, columns);
  const int64_t samples = c.attributes.integer("samples");
  if (samples < 0 || samples > kMostSamples) {
    fail(ErrorKind::kModel, "the sampling ratio {} is out of range", samples);
  }
  return {Type::tensor(c.input(0).dtype, {count, rows, columns, c.input(0).dim(3)})};
}

}  // namespace

const Primitive kResample{"resample", infer_resample, kComputesWide};
const Primitive kSample{"sample", infer_sample, kComputesWide};
const Primitive kBoxPool{"box_pool", infer_box_pool, kComputesWide | kMayFail};

}  // namespace oarlock::prim
