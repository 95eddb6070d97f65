// Normalisations. Statistics are never taken in less than float32, whatever `stash_type` allows.
#include <limits>

#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/widening.h"
#include "program/primitives/window.h"

namespace oarlock::onnx {
namespace {

using enum ScalarOp;

double epsilon_of(const NodeContext& c) { return c.number("epsilon", 1e-5F); }

struct Moments {
  Val mean;
  Val centered;
  Val variance;
};

Moments moments_of(Builder& b, Val x, const Ints& axes) {
  Val mean = b.reduce("mean", x, axes);
  Val centered = b.sub(x, mean);
  return {mean, centered, b.reduce("mean", b.mul(centered, centered), axes)};
}

// A scale or bias as a vector along the merged axes from `axis` on. Null if it varies before them.
Val as_row(Builder& b, Val parameter, Val x, int axis) {
  const Dims normalised = sizes_between(x, axis, x->rank());
  const int leading = std::max(parameter->rank() - (x->rank() - axis), 0);
  if (product(sizes_between(parameter, 0, leading)) != 1) return nullptr;
  parameter = b.squeeze(parameter, axis_range(0, leading));
  // The norm checks a vector's length itself, and the vector stays a constant.
  if (normalised.size() == 1 && parameter->type.count().lowest() > 1) return parameter;
  return merge_axes_from(b, b.broadcast(parameter, normalised), 0);
}

Val normalise_last_axes(NodeContext& c, Val x, int axis, bool center) {
  Builder& b = c.b;
  const auto parameter = [&](int index, std::string_view what) {
    check_broadcasts_to(c.input(index), x, what);
    return b.cast(c.input(index), x->dtype());
  };
  Val scale = parameter(1, "the scale");
  Val bias = c.has_input(2) ? parameter(2, "the bias") : nullptr;
  Val row_scale = as_row(b, scale, x, axis);
  Val row_bias = bias && row_scale ? as_row(b, bias, x, axis) : nullptr;
  Val rows = b.norm(merge_axes_from(b, x, axis), -1, epsilon_of(c), center, row_scale, row_bias);
  Val y = b.reshape(rows, x->shape());
  if (!row_scale) y = b.mul(y, scale);
  return b.reshape(bias && !row_bias ? b.add(y, bias) : y, x->shape());
}

Vals lower_layer_norm(NodeContext& c) {
  Builder& b = c.b;
  Val x = widen(b, c.input(0));
  const int axis = normalize_axis(c.integer("axis", -1), x->rank());
  Val y = b.cast(normalise_last_axes(c, x, axis, true), c.input(0)->dtype());
  if (!c.wants_output(1) && !c.wants_output(2)) return {y};
  const Moments moments = moments_of(b, x, axis_range(axis, x->rank()));
  Val inverse_deviation = b.div(1, b.map(kSqrt, {b.add(moments.variance, epsilon_of(c))}));
  const DType stash = c.dtype("stash_type", DType::kFloat32);
  return {y, b.cast(moments.mean, stash), b.cast(inverse_deviation, stash)};
}

Vals lower_rms_norm(NodeContext& c) {
  const DType result = c.input(1)->dtype();
  Val x = result == DType::kFloat64 ? c.b.cast(c.input(0), result) : widen(c.b, c.input(0));
  const int axis = normalize_axis(c.integer("axis", -1), x->rank());
  return {c.b.cast(normalise_last_axes(c, x, axis, false), result)};
}

// In the type of `x`, and lined up with its axes from the channels on.
Val per_channel(Builder& b, Val parameter, Val x) {
  Val aligned =
      align_with_axis(b, b.cast(parameter, x->dtype()), std::min(x->rank() - 1, 1), x->rank());
  check_broadcasts_to(aligned, x, "a parameter of the channels");
  return aligned;
}

Val scale_and_shift(Builder& b, Val x, Val scale, Val shift) {
  // The reshape keeps one channel from broadcasting to the parameters' many at run time.
  Val y = b.add(b.mul(x, per_channel(b, scale, x)), per_channel(b, shift, x));
  return b.reshape(y, x->shape());
}

Vals lower_batch_norm(NodeContext& c) {
  Builder& b = c.b;
  Val x = widen(b, input_of_rank_at_least(c, 0, 1));
  const auto parameter = [&](int index) { return b.cast(c.input(index), x->dtype()); };
  Val mean = parameter(3);
  Val variance = parameter(4);
  Vals outputs(1);

  // Before opset 14, asking for the running statistics is what selects those of the batch.
  const bool uses_batch = c.opset() < 14 ? c.wants_output(1) : c.flag("training_mode");
  if (uses_batch) {
    Ints axes = c.flag("spatial", true) ? axis_range(2, x->rank()) : Ints{};
    axes.push_back(0);
    const Moments moments = moments_of(b, x, axes);
    const double momentum = c.number("momentum", 0.9F);
    const auto update = [&](Val& statistic, Val of_batch) {
      of_batch = b.reshape(of_batch, statistic->shape());
      Val running = b.add(b.mul(statistic, momentum), b.mul(of_batch, 1 - momentum));
      outputs.push_back(b.cast(running, c.input(3)->dtype()));
      statistic = of_batch;
    };
    update(mean, moments.mean);
    update(variance, moments.variance);
    for (Val saved : {mean, variance}) outputs.push_back(b.cast(saved, c.input(3)->dtype()));
  }
  Val scale = b.div(parameter(1), b.map(kSqrt, {b.add(variance, epsilon_of(c))}));
  Val shift = b.sub(parameter(2), b.mul(mean, scale));
  outputs[0] = b.cast(scale_and_shift(b, x, scale, shift), c.input(0)->dtype());
  return outputs;
}

Vals lower_instance_norm(NodeContext& c) {
  Builder& b = c.b;
  Val x = widen(b, input_of_rank_at_least(c, 0, 2));
  Val y = b.reshape(b.norm(merge_axes_from(b, x, 2), 2, epsilon_of(c), true), x->shape());
  return {b.cast(scale_and_shift(b, y, c.input(1), c.input(2)), c.input(0)->dtype())};
}

Vals lower_group_norm(NodeContext& c) {
  Builder& b = c.b;
  Val x = widen(b, input_of_rank_at_least(c, 0, 2));
  const int64_t groups = c.integer("num_groups");
  if (groups < 1 || is_equal(floor_mod(x->dim(1), groups), 0) == 0) {
    fail(ErrorKind::kModel, "{} channels do not divide into {} groups", to_string(x->dim(1)),
         groups);
  }
  const Dim members = floor_div(x->dim(1), groups) * product(sizes_between(x, 2, x->rank()));
  Val y = b.norm(b.reshape(x, {x->dim(0), groups, members}), 2, epsilon_of(c), true);
  // Opset 18 has a scale and a bias for each group, later ones for each channel.
  const bool per_group = c.opset() < 21 && c.fixed_size(1, 0) == groups;
  if (!per_group) y = b.reshape(y, x->shape());
  y = b.reshape(scale_and_shift(b, y, c.input(1), c.input(2)), x->shape());
  return {b.cast(y, c.input(0)->dtype())};
}

Vals lower_mean_variance_norm(NodeContext& c) {
  Builder& b = c.b;
  Val x = widen(b, c.input(0));
  Ints axes = c.has("axes") ? c.ints("axes") : Ints{0, 2, 3};
  if (axes.empty() || c.flag("across_channels")) axes = axis_range(0, x->rank());
  const Moments moments = moments_of(b, x, axes);
  if (!c.flag("normalize_variance", true)) return {b.cast(moments.centered, c.input(0)->dtype())};
  Val deviation = b.add(b.map(kSqrt, {moments.variance}), c.number("epsilon", 1e-9F));
  return {b.cast(b.div(moments.centered, deviation), c.input(0)->dtype())};
}

Vals lower_lp_norm(NodeContext& c) {
  Builder& b = c.b;
  const int64_t p = c.integer("p", 2);
  if (p != 1 && p != 2) fail(ErrorKind::kModel, "p must be 1 or 2, not {}", p);
  const Ints axes{c.integer("axis", -1)};
  Val x = widen(b, c.input(0));
  // Dividing by the largest magnitude first keeps the sum from overflowing or vanishing.
  Val peak = b.reduce("max", b.map(kAbs, {x}), axes);
  Val is_finite = b.less(peak, std::numeric_limits<double>::infinity());
  x = b.div(x, b.where(b.map(kAnd, {b.less(0, peak), is_finite}), peak, 1));
  Val norm = p == 1 ? b.reduce("sum", b.map(kAbs, {x}), axes)
                    : b.map(kSqrt, {b.reduce("sum", b.mul(x, x), axes)});
  return {b.cast(b.div(x, b.where(b.equal(norm, 0), 1, norm)), c.input(0)->dtype())};
}

Vals lower_lrn(NodeContext& c) {
  Builder& b = c.b;
  Val x = widen(b, input_of_rank_at_least(c, 0, 2));
  const int64_t size = positive_integer(c, "size");
  // Read as channels-last, [N, C, S] is an image whose one spatial axis is C.
  Val sums = b.apply(
      prim::kPool, {merge_axes_from(b, b.mul(x, x), 2)},
      {{"kind", "sum"}, {"kernel", Ints{size}}, {"strides", Ints{1}}, {"dilations", Ints{1}}},
      {(size - 1) / 2, size / 2, x->dim(1)});
  const double weight = c.number("alpha", 1e-4F) / static_cast<double>(size);
  Val base = b.add(b.mul(b.reshape(sums, x->shape()), weight), c.number("bias", 1));
  const double beta = c.number("beta", 0.75);
  return {b.cast(b.div(x, b.map(kPow, {base, beta})), c.input(0)->dtype())};
}

constexpr OperatorRow kRows[] = {
    {"BatchNormalization", lower_batch_norm, "epsilon is_test momentum spatial training_mode"},
    {"GroupNormalization", lower_group_norm, "epsilon num_groups stash_type"},
    {"InstanceNormalization", lower_instance_norm, "epsilon"},
    {"LRN", lower_lrn, "alpha beta bias size"},
    {"LayerNormalization", lower_layer_norm, "axis epsilon stash_type"},
    {"LpNormalization", lower_lp_norm, "axis p"},
    {"MeanVarianceNormalization", lower_mean_variance_norm,
     "across_channels axes epsilon normalize_variance"},
    {"RMSNormalization", lower_rms_norm, "axis epsilon stash_type"},
};

}  // namespace

OperatorRows normalization_operators() { return kRows; }

}  // namespace oarlock::onnx
