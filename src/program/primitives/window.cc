#include "program/primitives/window.h"

#include <algorithm>
#include <climits>

#include "base/text.h"
#include "program/primitives/math.h"
#include "program/primitives/window_shape.h"

namespace oarlock::prim {
namespace {

using Types = std::vector<Type>;

constexpr int64_t kLargestExtent = INT_MAX;

void check_pads(ShapeContext& c, std::span<const Dim> pads) {
  for (const Dim& pad : pads) {
    c.require_at_most(0, pad, "padding {1} is negative");
    c.require_at_most(pad, kLargestExtent, "padding {} is too large");
  }
}

void require_shape(ShapeContext& c, int input, const Dims& expected) {
  c.require_same_dtype(0, input);
  c.require_rank(input, std::ssize(expected), std::ssize(expected), "the weight");
  for (int axis = 0; axis < std::ssize(expected); ++axis) {
    c.require_equal(c.input(input).dim(axis), expected[axis],
                    "the weight has a size of {} instead of {}");
  }
}

Dims packed_shape(const Dim& rows, const Dim& columns) {
  return {ceil_div(columns, kPanelWidth), rows, kPanelWidth};
}

// Gives the input channels of a group.
Dim check_weights(ShapeContext& c, int input, const std::string& form) {
  const int64_t outputs = c.attributes.integer("channels");
  const int64_t groups = c.attributes.integer("groups");
  c.require_rank(input, 3, INT_MAX, "the weight");
  Dims shape = to_dims(c.attributes.ints("kernel"));
  const Dim taps = product(shape);
  Dim group_inputs = c.input(input).dim(-2);
  if (form == "plain") {
    shape.insert(shape.end(), {group_inputs, outputs});
  } else if (form == "panels") {
    group_inputs = floor_div(group_inputs, taps);
    shape = packed_shape(taps * group_inputs, outputs / groups);
    shape.insert(shape.begin(), groups);
  } else if (form == "interleaved" && can_interleave(c.attributes, outputs / groups)) {
    group_inputs = outputs / groups;
    shape = packed_shape(taps * group_inputs, outputs);
  } else if (const Ints ones{1, 1};
             form == "winograd" && c.attributes.ints("kernel") == Ints{3, 3} && groups == 1 &&
             c.attributes.ints("strides") == ones && c.attributes.ints("dilations") == ones) {
    const auto side = std::ssize(winograd_weight_transform(c.attributes.integer("tile"))) / 3;
    shape = packed_shape(group_inputs, outputs);
    shape.insert(shape.begin(), side * side);
  } else {
    fail(ErrorKind::kModel, "weights of the form '{}' do not suit this convolution", form);
  }
  require_shape(c, input, shape);
  return group_inputs;
}

void require_channels(ShapeContext& c, const Dim& expected) {
  c.require_equal(c.input(0).dim(-1), expected,
                  "the input has {} channels, but the weight expects {}");
}

Types infer_conv(ShapeContext& c) {
  c.require_inputs(2, INT_MAX);
  const Type result = slide_window(c);
  const Dim group_inputs = check_weights(c, 1, c.attributes.text("weights"));
  require_channels(c, group_inputs * c.attributes.integer("groups"));
  check_epilogue(c, 2, result);
  return {result};
}

void check_activation(ShapeContext& c, std::string_view name, int bias) {
  const ScalarProgram& program = c.attributes.program(name);
  program.verify(std::vector{DType::kFloat32});
  if (program.result_type() != DType::kFloat32) {
    fail(ErrorKind::kModel, "an activation works on float32");
  }
  require_shape(c, bias, {c.attributes.integer("channels")});
}

Types infer_separable_conv(ShapeContext& c) {
  const SeparableInputs inputs(c.attributes);
  c.require_inputs(inputs.first_extra, INT_MAX);
  Type result = slide_window(c);
  if (result.dtype != DType::kFloat32) {
    fail(ErrorKind::kModel, "a separable convolution works on float32");
  }
  const Dim channels = result.dim(-1);
  check_weights(c, inputs.filter, "interleaved");
  if (inputs.expansion) {
    require_shape(c, inputs.expansion, packed_shape(c.input(0).dim(-1), channels));
    check_activation(c, "expanded", inputs.expansion + 1);
  } else {
    require_channels(c, channels);
  }
  if (inputs.projection) {
    result.shape.back() = c.attributes.integer("outputs");
    c.require_at_most(0, result.dim(-1), "the number of outputs, {1}, is negative");
    require_shape(c, inputs.projection, packed_shape(channels, result.dim(-1)));
    check_activation(c, "filtered", inputs.filter + 1);
  }
  check_epilogue(c, inputs.first_extra, result);
  return {result};
}

Types infer_pool(ShapeContext& c) {
  c.require_inputs(1, 1);
  c.require_rank(0, 3, INT_MAX, "the image");
  Type result = c.input(0);
  const size_t spatial = result.shape.size() - 2;
  check_window(c.attributes, static_cast<int>(spatial));
  c.require_dims(3 * spatial);
  check_pads(c, c.dims.first(2 * spatial));
  const std::string& kind = c.attributes.text("kind");
  if (kind != "max" && kind != "mean" && kind != "sum") {
    fail(ErrorKind::kModel, "unknown pooling '{}'", kind);
  }
  if (kind != "max") c.require_float(0);
  for (size_t axis = 0; axis < spatial; ++axis) {
    result.shape[axis + 1] = c.dims[2 * spatial + axis];
    c.require_at_most(0, result.shape[axis + 1], "the window is larger than the padded input");
  }
  return {result};
}

Types infer_overlap_add(ShapeContext& c) {
  c.require_inputs(1, 1);
  c.require_rank(0, 4, INT_MAX, "the columns");
  c.require_float(0);
  const Type& columns = c.input(0);
  const size_t spatial = columns.shape.size() - 3;
  check_window(c.attributes, static_cast<int>(spatial));
  c.require_dims(2 * spatial);
  c.require_equal(columns.dim(-2), product(to_dims(c.attributes.ints("kernel"))),
                  "the columns have {} taps, but the window has {}");
  Dims shape{columns.dim(0)};
  for (size_t axis = 0; axis < spatial; ++axis) {
    const Dim& pad = c.dims[axis];
    c.require_at_most(max(pad, -pad), kLargestExtent, "padding {} is too large");
    shape.push_back(c.dims[spatial + axis]);
    c.require_at_most(0, shape.back(), "the output size {1} is negative");
  }
  shape.push_back(columns.dim(-1));
  return {Type::tensor(columns.dtype, shape)};
}

}  // namespace

Type slide_window(ShapeContext& c) {
  c.require_rank(0, 3, INT_MAX, "the image");
  const Type& x = c.input(0);
  const int spatial = x.rank() - 2;
  check_window(c.attributes, spatial);
  c.require_dims(size_t{2} * spatial);
  check_pads(c, c.dims);
  const int64_t groups = c.attributes.integer("groups");
  const int64_t outputs = c.attributes.integer("channels");
  if (groups < 1 || outputs < 0 || outputs % groups != 0) {
    fail(ErrorKind::kModel, "{} output channels do not divide into {} groups", outputs, groups);
  }
  Type result = x;
  result.shape.back() = outputs;
  for (int axis = 0; axis < spatial; ++axis) {
    const int64_t extent =
        (c.attributes.ints("kernel")[axis] - 1) * c.attributes.ints("dilations")[axis] + 1;
    const Dim padded = x.dim(axis + 1) + c.dims[axis] + c.dims[axis + spatial];
    c.require_at_most(extent, padded, "the window spans {}, but the padded input only {}");
    result.shape[axis + 1] = floor_div(padded - extent, c.attributes.ints("strides")[axis]) + 1;
  }
  return result;
}

void check_window(const Attributes& attributes, int spatial_rank) {
  for (const std::string_view name : {"kernel", "strides", "dilations"}) {
    const Ints& values = attributes.ints(name);
    const auto in_range = [](int64_t value) { return value >= 1 && value <= kLargestExtent; };
    if (std::ssize(values) != spatial_rank || !std::ranges::all_of(values, in_range)) {
      fail(ErrorKind::kModel, "{} must be {} positive integers, not [{}]", name, spatial_rank,
           join(values));
    }
  }
}

std::span<const double> winograd_weight_transform(int64_t tile) {
  // clang-format off
  static constexpr double kTile2[] = {
      1,  0,  0,
      1,  1,  1,
      1, -1,  1,
      0,  0,  1};
  static constexpr double kTile4[] = {
      1,  0,  0,
      1,  1,  1,
      1, -1,  1,
      1,  2,  4,
      1, -2,  4,
      0,  0,  1};
  // clang-format on
  if (tile == 2) return kTile2;
  if (tile == 4) return kTile4;
  fail(ErrorKind::kModel, "there is no Winograd transform for tiles of {}", tile);
}

double winograd_share(int64_t tile, int64_t matrix, int64_t tap) {
  const std::span<const double> g = winograd_weight_transform(tile);
  const int64_t side = tile + 2;
  // G's first and last rows hold the outer taps alone, and rows 1 and 2 differ only in the middle
  // one.
  const auto along = [&](int64_t row, int64_t index) -> double {
    if (index == 0) return row == 0 ? 1 / g[0] : 0;
    if (index == 2) return row == side - 1 ? 1 / g.back() : 0;
    return row == 1 || row == 2 ? 1 / (2 * g[3 * row + 1]) : 0;
  };
  return along(matrix / side, tap / 3) * along(matrix % side, tap % 3);
}

bool can_interleave(const Attributes& attributes, int64_t group_inputs) {
  constexpr int64_t kWidestWindow = 128;
  constexpr int64_t kLongestStride = 8;
  const Ints& kernel = attributes.ints("kernel");
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    if (axis > 1 || (kernel[axis] - 1) * attributes.ints("dilations")[axis] >= kWidestWindow ||
        attributes.ints("strides")[axis] > kLongestStride) {
      return false;
    }
  }
  return group_inputs > 0 && kPanelWidth / 2 % group_inputs == 0 &&
         attributes.integer("channels") / attributes.integer("groups") == group_inputs;
}

const Primitive kConv{"conv", infer_conv, kComputesWide};
const Primitive kSeparableConv{"separable_conv", infer_separable_conv};
const Primitive kPool{"pool", infer_pool, kComputesWide};
const Primitive kOverlapAdd{"overlap_add", infer_overlap_add, kComputesWide};

}  // namespace oarlock::prim
