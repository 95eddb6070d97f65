#include "compiler/passes/quantization_match.h"

#include <algorithm>
#include <cmath>

#include "program/primitives/integer.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

double lowest_code(DType dtype) { return dtype == DType::kInt8 ? -128 : 0; }
double highest_code(DType dtype) { return lowest_code(dtype) + 255; }

bool is_code(double value, DType dtype) {
  return value == std::trunc(value) && value >= lowest_code(dtype) && value <= highest_code(dtype);
}

// Both operands, if they are values and the first has the shape of the result.
std::optional<std::pair<Val, Val>> as_operands(Val value, ScalarOp op) {
  const auto call = as_scalar_call(value, op);
  if (!call || !(*call)[0].value || !(*call)[1].value) return {};
  if ((*call)[0].value->shape() != value->shape()) return {};
  return std::pair((*call)[0].value, (*call)[1].value);
}

std::optional<double> static_number(ir::Module& module, Val value) {
  if (!value->is_static || value->type.count() != 1) return {};
  return module.evaluate(value).to_doubles()[0];
}

std::optional<Coding> known_coding(ir::Module& module, DType dtype, Val scales, Val zero_points) {
  constexpr double kMostExtremeScale = 1e18;
  if (!scales || !prim::is_byte(dtype)) return {};
  const std::optional scale = static_number(module, scales);
  if (!scale || !(*scale > 1 / kMostExtremeScale && *scale < kMostExtremeScale)) return {};
  const std::optional zero_point = zero_points ? static_number(module, zero_points) : 0.0;
  if (!zero_point || !is_code(*zero_point, dtype)) return {};
  return Coding{dtype, *scale, *zero_point};
}

// The axis of `from` whose elements are those of this axis of `to`, which is a reshape of it.
std::optional<int> axis_before_reshape(const Dims& from, const Dims& to, int axis) {
  const Dim after = product(Dims(to.begin() + axis + 1, to.end()));
  Dim passed = 1;
  for (int i = static_cast<int>(from.size()) - 1; i >= 0; passed = passed * from[i--]) {
    if (passed == after && from[i] == to[axis]) return i;
  }
  return {};
}

}  // namespace

Val before_cast(Val value) {
  const auto cast = as_scalar_call(value, ScalarOp::kCast);
  return cast && (*cast)[0].value ? (*cast)[0].value : value;
}

ViewChain::ViewChain(Val value) : source_(value) {
  constexpr size_t kMostViews = 6;
  while (views_.size() < kMostViews && source_->producer &&
         source_->producer->op.primitive->has(kIsView)) {
    views_.insert(views_.begin(), source_->producer);
    source_ = source_->producer->inputs[0];
  }
}

Val ViewChain::of(ir::Builder& b, Val other) const {
  for (const Node* view : views_)
    other = b.apply(*view->op.primitive, {other}, view->attributes(), view->dims);
  return other;
}

std::optional<int> ViewChain::source_axis(int axis) const {
  std::optional found = axis;
  for (auto at = views_.rbegin(); found && at != views_.rend(); ++at) {
    const Node& view = **at;
    if (view.is(prim::kTranspose)) {
      found = static_cast<int>(view.attributes().ints("perm")[*found]);
    } else if (view.is(prim::kReshape)) {
      found = axis_before_reshape(view.inputs[0]->shape(), view.output()->shape(), *found);
    } else {
      return {};
    }
  }
  return found;
}

std::optional<Dequantized> as_dequantized(Val value) {
  const auto product = as_operands(value, ScalarOp::kMul);
  if (!product) return {};
  Dequantized parts{product->first, nullptr, product->second};
  if (const auto centered = as_operands(parts.codes, ScalarOp::kSub)) {
    parts.codes = centered->first;
    parts.zero_points = centered->second;
  }
  parts.codes = before_cast(parts.codes);
  const DType dtype = parts.codes->dtype();
  if (!is_integer(dtype) || info_of(dtype).bits > 8) return {};
  return parts;
}

std::optional<Quantized> as_quantized(Val value) {
  if (value->dtype() != DType::kUInt8 && value->dtype() != DType::kInt8) return {};
  const auto cast = as_scalar_call(value, ScalarOp::kSaturatingCast);
  if (!cast || !(*cast)[0].value || (*cast)[0].value->dtype() != DType::kFloat32) return {};
  Quantized parts{(*cast)[0].value, nullptr, nullptr};
  if (const auto sum = as_operands(parts.real, ScalarOp::kAdd)) {
    parts.real = sum->first;
    parts.zero_points = sum->second;
  }
  const auto rounded = as_scalar_call(parts.real, ScalarOp::kRound);
  if (!rounded || !(*rounded)[0].value) return {};
  parts.real = (*rounded)[0].value;
  if (const auto quotient = as_operands(parts.real, ScalarOp::kDiv)) {
    parts.real = quotient->first;
    parts.scales = quotient->second;
  }
  return parts;
}

std::optional<Coded> as_coded(ir::Module& module, Val real) {
  const std::optional<Dequantized> parts = as_dequantized(real);
  if (!parts || real->dtype() != DType::kFloat32) return {};
  const auto coding =
      known_coding(module, parts->codes->dtype(), parts->scales, parts->zero_points);
  return coding ? std::optional(Coded{parts->codes, *coding}) : std::nullopt;
}

std::optional<Coding> coding_of(ir::Module& module, const Quantized& quantized, DType dtype) {
  return known_coding(module, dtype, quantized.scales, quantized.zero_points);
}

Val integer_zero_points(ir::Builder& b, Val zero_points, DType dtype) {
  if (!zero_points) return b.scalar(dtype, 0);
  if (Val given = before_cast(zero_points); given->dtype() == dtype) return given;
  // The builder has folded the cast of a literal.
  if (!zero_points->constant || !zero_points->constant->name.empty()) return nullptr;
  const auto fits = [&](double value) { return is_code(value, dtype); };
  return std::ranges::all_of(b.module().evaluate(zero_points).to_doubles(), fits)
             ? b.cast(zero_points, dtype)
             : nullptr;
}

std::optional<CodeBounds> code_bounds(Rewriter& rewriter, const Quantized& quantized, DType dtype) {
  ir::Module& module = rewriter.b.module();
  const std::optional zero_point = Term{quantized.zero_points}.number(module);
  if (!zero_point || !is_code(*zero_point, dtype) || quantized.real->uses != 1) return {};
  double lower = lowest_code(dtype);
  double upper = highest_code(dtype);
  Val real = quantized.real;
  const auto take_bound = [&](ScalarOp op, double& bound) {
    const auto call = as_scalar_call(real, op);
    if (!call || !rewriter.sole(real, prim::kMap)) return;
    Val x = (*call)[0].value;
    if (!x || x->shape() != real->shape()) return;
    const std::optional limit = (*call)[1].number(module);
    const std::optional scale = Term{quantized.scales, 1}.number(module);
    if (!limit || !scale || !(*scale > 0) || std::isnan(*limit / *scale)) return;
    const float code = std::nearbyint(static_cast<float>(*limit) / static_cast<float>(*scale));
    bound = std::clamp(code + *zero_point, lowest_code(dtype), upper);
    real = x;
  };
  take_bound(ScalarOp::kMin, upper);
  take_bound(ScalarOp::kMax, lower);
  return CodeBounds{real, static_cast<int64_t>(*zero_point), static_cast<int64_t>(lower),
                    static_cast<int64_t>(upper)};
}

}  // namespace oarlock::passes
