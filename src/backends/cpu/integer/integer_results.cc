#include "backends/cpu/integer/integer_results.h"

#include "program/primitives/integer_conv.h"

namespace oarlock::cpu {
namespace {

using Input = prim::IntegerMatMulInput;

template <class T>
PerColumn<T> per_column(const KernelArgs& args, size_t input) {
  return {args.in<T>(input), args.shapes.inputs[input].count() > 1};
}

template <class T>
void skip_columns(PerColumn<T>& values, int64_t count) {
  if (values.data && values.varies) values.data += count;
}

}  // namespace

IntegerResults::IntegerResults(const KernelRequest& request, Isa isa)
    : dtype_(request.outputs[0]),
      has_residual_(prim::has_residual(request.op)),
      loops_(byte_loops(isa)) {
  const Attributes& attributes = request.op.attributes;
  const auto code = [&](std::string_view name) {
    return static_cast<int32_t>(attributes.integer(name));
  };
  if (dtype_ == DType::kFloat32) {
    epilogue_.emplace(request, isa, Input::kFirstExtra);
  } else if (dtype_ != DType::kInt32) {
    target_.rounding = {code("zero_point"), code("lower"), code("upper")};
  }
  if (!has_residual_) return;
  ByteResidual& residual = target_.residual;
  residual.is_signed = dtype_ == DType::kInt8;
  residual.zero_point = code("residual_zero_point");
  residual.scale = static_cast<float>(attributes.number("residual_scale"));
  residual.product_scale = static_cast<float>(attributes.number("product_scale"));
  residual.rounds_product = !attributes.flag("unrounded");
  residual.rounding = {code("sum_zero_point"), code("sum_lower"), code("sum_upper")};
}

void IntegerResults::prepare(const KernelShapes& shapes) {
  target_.row_stride = shapes.outputs[0].dim(-1);
  if (epilogue_) epilogue_->prepare(shapes);
}

void IntegerResults::bind(const KernelArgs& args) {
  target_.bias = per_column<int32_t>(args, Input::kBias);
  if (dtype_ == DType::kInt32) {
    target_.sums = args.out<int32_t>();
    return;
  }
  target_.scales = per_column<float>(args, Input::kScales);
  if (epilogue_) {
    epilogue_->bind(args);
    target_.floats = epilogue_->target();
    return;
  }
  target_.offsets = per_column<float>(args, Input::kOffsets);
  target_.codes = args.out<uint8_t>();
  if (has_residual_) target_.residual.data = args.in<uint8_t>(prim::kResidualInput);
}

ByteTarget IntegerResults::target(int64_t column) const {
  ByteTarget part = target_;
  skip_columns(part.bias, column);
  skip_columns(part.scales, column);
  skip_columns(part.offsets, column);
  if (part.sums) part.sums += column;
  if (part.floats.data) part.floats = part.floats.from(0, column);
  if (part.codes) part.codes += column;
  if (part.residual.data) part.residual.data += column;
  return part;
}

void IntegerResults::store(const SumBlock& sums, std::byte* scratch) const {
  loops_.finish(sums, target_);
  if (!epilogue_) return;
  const gemm::Target floats = target_.floats.from(sums.row, sums.column);
  epilogue_->run_rest(floats, sums.rows, sums.columns, scratch);
}

ByteRows left_codes(const KernelArgs& args) {
  const bool is_signed = args.shapes.inputs[Input::kLeft].dtype == DType::kInt8;
  return {.is_signed = is_signed,
          .zero_point =
              is_signed ? *args.in<int8_t>(Input::kLeftZero) : *args.in<uint8_t>(Input::kLeftZero)};
}

BytePanels right_codes(const KernelArgs& args, int64_t column) {
  BytePanels panels{args.in<int8_t>(Input::kRight), per_column<int32_t>(args, Input::kRightZeros)};
  skip_columns(panels.zero_points, column);
  return panels;
}

}  // namespace oarlock::cpu
