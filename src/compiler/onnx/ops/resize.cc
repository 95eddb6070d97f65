// Resize and Upsample, one axis at a time. The tables of positions and weights are ordinary
// elementwise work, so fixed sizes prepare them once and symbolic sizes need nothing special.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"
#include "program/primitives/movement.h"
#include "program/primitives/sampling.h"

namespace oarlock::onnx {
namespace {

struct ResizedAxis {
  int axis = 0;
  Dim from;
  Dim to;
  Val scale = nullptr;
  bool has_unit_scale = false;
  Val crop_start = nullptr;  // With tf_crop_and_resize.
  Val crop_end = nullptr;
};

struct Method {
  std::string mode;
  std::string transform = "asymmetric";
  std::string rounding;  // Empty before opset 11: down when enlarging, and otherwise up.
  // Positions are float32 unless the data is wider, because that decides the ties of "nearest"
  // as the frameworks that write these files do.
  DType real = DType::kFloat32;
};

Method read_method(const NodeContext& c) {
  Method method{choice(c, "mode", {"nearest", "linear", "bilinear", "cubic"})};
  const DType dtype = c.input(0)->dtype();
  const bool is_wide = dtype != DType::kFloat32 && size_of(dtype) >= sizeof(float);
  if (is_wide && method.mode != "nearest") method.real = DType::kFloat64;
  if (c.opset() < 11) return method;
  method.transform =
      choice(c, "coordinate_transformation_mode",
             {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
              "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  method.rounding =
      choice(c, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  return method;
}

// Looks through a concatenation, as exporters join constant scales for the batch and channels to
// computed ones.
Val element_of(Builder& b, Val vector, int64_t index) {
  const ir::Node* concat = vector->produced_by(prim::kConcat);
  int64_t rest = index;
  for (Val part : concat ? concat->inputs : Vals{}) {
    if (!part->dim(0).is_constant()) break;
    if (rest < part->dim(0).constant()) return pick(b, part, 0, rest);
    rest -= part->dim(0).constant();
  }
  return pick(b, vector, 0, index);
}

// floor(size * scale), with the product rounded to float32.
Dim scaled_size(Builder& b, const Dim& size, Val scale, std::optional<double> known) {
  constexpr int64_t kDenominator = 1024;
  if (known && !(*known > 0 && *known < 0x1p40)) {
    fail(ErrorKind::kModel, "cannot resize by a scale of {}", *known);
  }
  if (known && *known * kDenominator == std::floor(*known * kDenominator)) {
    const auto numerator = static_cast<int64_t>(*known * kDenominator);
    const int64_t common = std::gcd(numerator, kDenominator);
    return floor_div(size * (numerator / common), kDenominator / common);
  }
  Val product = b.mul(b.from_dim(size, DType::kFloat32), scale);
  // A scale that is not positive gives a negative size, which is refused.
  return b.read_values(b.cast(b.where(b.less(0, scale), product, -1), DType::kInt64))[0];
}

void apply_scales(Builder& b, std::span<ResizedAxis> axes, Val scales, DType real) {
  scales = with_shape(b, b.cast(scales, DType::kFloat32), {std::ssize(axes)}, "the scales");
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    Val scale = element_of(b, scales, i);
    std::optional<double> known;
    if (scale->is_static) known = b.module().evaluate(scale).to_doubles()[0];
    axes[i].to = scaled_size(b, axes[i].from, scale, known);
    axes[i].scale = b.cast(scale, real);
    axes[i].has_unit_scale = known == 1.0;
  }
}

void apply_sizes(const NodeContext& c, std::span<ResizedAxis> axes, DType real) {
  Builder& b = c.b;
  const Dims sizes = b.read_values(with_shape(b, c.input(3), {std::ssize(axes)}, "the sizes"));
  const std::string policy =
      choice(c, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  // The one scale that all axes share, unless they stretch, is to / from.
  Dim to = sizes[0];
  Dim from = axes[0].from;
  for (size_t i = 1; i < axes.size() && policy != "stretch"; ++i) {
    const Dim excess = sizes[i] * from - to * axes[i].from;
    const Dim takes_over = policy == "not_larger" ? is_less(excess, 0) : is_less(0, excess);
    to = select(takes_over, sizes[i], to);
    from = select(takes_over, axes[i].from, from);
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    if (policy == "stretch") {
      axes[i].to = to = sizes[i];
      from = axes[i].from;
    } else {
      axes[i].to = floor_div(2 * to * axes[i].from + from, 2 * from);
    }
    axes[i].scale = b.div(b.from_dim(to, real), b.from_dim(from, real));
    axes[i].has_unit_scale = to == from;
  }
}

// The scales, wherever this opset keeps them. Null if the node gives sizes.
Val read_scales(const NodeContext& c) {
  if (c.opset() >= 11) {
    const auto is_given = [&](int i) { return c.has_input(i) && c.fixed_size(i, 0) != 0; };
    if (is_given(2) == is_given(3)) fail(ErrorKind::kModel, "it needs either scales or sizes");
    return is_given(2) ? c.input(2) : nullptr;
  }
  if (c.opset() >= 9) return c.input(1);
  const Doubles scales = c.opset() >= 7
                             ? c.numbers("scales")
                             : Doubles{1, 1, c.number("height_scale"), c.number("width_scale")};
  return c.b.constant(Tensor::from_doubles(DType::kFloat32, {std::ssize(scales)}, scales));
}

// The axes that change, in the order that keeps the tensors between them small.
std::vector<ResizedAxis> read_axes(const NodeContext& c, const Method& method) {
  Builder& b = c.b;
  Val x = c.input(0);
  const Ints listed = c.ints("axes");
  std::vector<ResizedAxis> axes;
  for (const int64_t axis :
       listed.empty() ? axis_range(0, x->rank()) : distinct_axes(listed, x->rank())) {
    axes.push_back({static_cast<int>(axis), x->dim(axis)});
  }
  Val scales = read_scales(c);
  if (axes.empty()) return axes;
  if (scales) {
    apply_scales(b, axes, scales, method.real);
  } else {
    apply_sizes(c, axes, method.real);
  }
  if (method.transform == "tf_crop_and_resize") {
    const int64_t count = std::ssize(axes);
    Val roi = b.cast(with_shape(b, c.input(1), {2 * count}, "the region"), method.real);
    for (int64_t i = 0; i < count; ++i) {
      axes[i].crop_start = element_of(b, roi, i);
      axes[i].crop_end = element_of(b, roi, count + i);
    }
  }
  const auto is = [&](Val x, double value) {
    return x->is_static && b.module().evaluate(x).to_doubles()[0] == value;
  };
  std::erase_if(axes, [&](const ResizedAxis& a) {
    return a.has_unit_scale && (!a.crop_start || (is(a.crop_start, 0) && is(a.crop_end, 1)));
  });
  // Resampling an inner axis costs the most for each element, so it meets the fewest.
  std::ranges::sort(axes, {}, [](const ResizedAxis& a) {
    return a.to.estimate() < a.from.estimate() ? std::pair(0, a.axis) : std::pair(1, -a.axis);
  });
  return axes;
}

// Where each element of the result lies in the input.
Val source_positions(Builder& b, const Method& method, const ResizedAxis& a) {
  const auto real = [&](const Dim& size) { return b.from_dim(size, method.real); };
  const auto unless_single = [&](Val several, ir::Operand single) {
    return b.where(b.from_dim(is_less(1, a.to), DType::kBool), several, single);
  };
  Val index = b.cast(b.iota(a.to), method.real);
  if (method.transform == "asymmetric") return b.div(index, a.scale);
  if (method.transform == "align_corners") {
    return b.div(b.mul(index, real(a.from - 1)), real(max(a.to - 1, 1)));
  }
  if (method.transform == "tf_crop_and_resize") {
    Val last = real(a.from - 1);
    Val extent = b.sub(a.crop_end, a.crop_start);
    Val offset = b.div(b.mul(b.mul(index, extent), last), real(max(a.to - 1, 1)));
    return b.add(b.mul(a.crop_start, last), unless_single(offset, b.mul(b.mul(extent, last), 0.5)));
  }
  Val centre = b.div(b.add(index, 0.5), a.scale);
  if (method.transform == "tf_half_pixel_for_nn") {
    return b.where(b.equal(a.scale, 1), index, centre);
  }
  if (method.transform == "half_pixel_symmetric") {
    Val covered = b.div(real(a.to), b.mul(a.scale, real(a.from)));
    centre = b.add(b.mul(b.mul(real(a.from), 0.5), b.sub(1, covered)), centre);
  }
  Val position = b.sub(centre, 0.5);
  return method.transform == "pytorch_half_pixel" ? unless_single(position, 0) : position;
}

Val nearest_indices(Builder& b, const Method& method, const ResizedAxis& a, Val positions) {
  const auto floor = [&](Val x) { return b.map(ScalarOp::kFloor, {x}); };
  const auto ceil = [&](Val x) { return b.map(ScalarOp::kCeil, {x}); };
  Val rounded = nullptr;
  if (method.rounding.empty()) {
    rounded = b.where(b.less(a.scale, 1), ceil(positions), floor(positions));
  } else if (method.rounding.starts_with("round")) {
    // A scale such as 1.2 is inexact, so what is this near a half is a tie, as in ONNX Runtime.
    constexpr double kSlack = 1e-6;
    const double half = method.rounding == "round_prefer_floor" ? 0.5 + kSlack : 0.5 - kSlack;
    Val below = floor(positions);
    rounded = b.where(b.less(half, b.sub(positions, below)), b.add(below, 1), below);
  } else {
    rounded = method.rounding == "floor" ? floor(positions) : ceil(positions);
  }
  return b.min(b.cast(b.max(rounded, 0), DType::kInt64), b.from_dim(a.from - 1));
}

// Keys' cubic convolution kernel.
Val cubic_weights(Builder& b, Val d, double a) {
  Val near = b.add(b.mul(b.mul(b.sub(b.mul(d, a + 2), a + 3), d), d), 1);
  Val far = b.mul(b.sub(b.mul(b.add(b.mul(b.sub(d, 5), d), 8), d), 4), a);
  return b.where(b.less(d, 1), near, b.where(b.less(d, 2), far, 0));
}

Val interpolate(const NodeContext& c, const Method& method, Val x, const ResizedAxis& a,
                Val positions) {
  Builder& b = c.b;
  const bool is_cubic = method.mode == "cubic";
  const bool antialias = c.flag("antialias");
  Dim reach = is_cubic ? 2 : 1;
  // The scale is at least (to - 1/2) / from. Taps beyond the filter just get no weight.
  if (antialias) reach = max(reach, ceil_div(2 * reach * a.from, max(2 * a.to - 1, 1)));
  Val first = b.sub(b.map(ScalarOp::kFloor, {positions}), b.from_dim(reach - 1, method.real));
  Val taps = b.add(b.cast(b.iota(2 * reach, 0, 2), method.real), first);
  Val distances = b.map(ScalarOp::kAbs, {b.sub(taps, positions)});
  if (antialias) distances = b.mul(distances, b.min(a.scale, 1));
  Val weights = is_cubic ? cubic_weights(b, distances, c.number("cubic_coeff_a", -0.75))
                         : b.max(b.sub(1, distances), 0);
  if (c.flag("exclude_outside")) {
    weights = b.where(b.less(taps, b.from_dim(a.from, method.real)), weights, 0);
    weights = b.where(b.less(taps, 0), 0, weights);
  }
  if (antialias || c.flag("exclude_outside")) {
    Val total = b.reduce("sum", weights, {0});
    weights = b.div(weights, b.where(b.equal(total, 0), 1, total));
  }
  return b.apply(prim::kResample, {x, b.cast(first, DType::kInt32), weights},
                 {{"axis", int64_t{a.axis}}});
}

Vals lower_resize(NodeContext& c) {
  Builder& b = c.b;
  const Method method = read_method(c);
  const std::vector<ResizedAxis> axes = read_axes(c, method);
  Val y = c.input(0);
  const DType dtype = y->dtype();
  if (axes.empty()) return {y};
  const bool is_nearest = method.mode == "nearest";
  if (!is_nearest) y = b.cast(y, method.real);
  Val outside = nullptr;
  for (const ResizedAxis& a : axes) {
    Val positions = source_positions(b, method, a);
    y = is_nearest ? b.gather(y, nearest_indices(b, method, a, positions), a.axis)
                   : interpolate(c, method, y, a, positions);
    if (!a.crop_start) continue;
    Dims shape(y->rank(), 1);
    shape[a.axis] = a.to;
    Val beyond = b.less(b.from_dim(a.from - 1, method.real), positions);
    beyond = b.reshape(b.map(ScalarOp::kOr, {beyond, b.less(positions, 0)}), shape);
    outside = outside ? b.map(ScalarOp::kOr, {outside, beyond}) : beyond;
  }
  if (outside) y = b.where(outside, c.number("extrapolation_value", 0), y);
  if (is_nearest || is_float(dtype)) return {b.cast(y, dtype)};
  return {b.cast(b.map(ScalarOp::kRound, {y}), dtype, ScalarOp::kSaturatingCast)};
}

constexpr OperatorRow kRows[] = {
    {"Resize", lower_resize,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
    {"Upsample", lower_resize, "mode scales height_scale width_scale"},
};

}  // namespace

OperatorRows resize_operators() { return kRows; }

}  // namespace oarlock::onnx
