#include "backends/gpu/kernels/product.h"

#include <algorithm>
#include <utility>

#include "base/math.h"
#include "program/primitives/math.h"

namespace oarlock::gpu {
namespace {

constexpr size_t kFirstExtra = 2;
// A shallower part does not repay writing it out.
constexpr int64_t kLeastPartDepth = 128;

// Unsigned, so that integers wrap.
DType accumulator_for(DType dtype) {
  if (is_float(dtype)) return dtype;
  return size_of(dtype) == 8 ? DType::kUInt64 : DType::kUInt32;
}

PrintedProgram print_epilogue(const KernelRequest& request) {
  if (!request.op.attributes.has("epilogue")) return {"const T result = sum;", {0}};
  std::vector<std::string> inputs{"sum"};
  for (size_t i = kFirstExtra; i < request.inputs.size(); ++i) {
    inputs.push_back(fmt::format("EXTRA({})", i - kFirstExtra));
  }
  return print(request.op.attributes.program("epilogue"), inputs);
}

}  // namespace

WeightStrides plain_strides(int64_t row_stride, int64_t column_stride) {
  return {column_stride, prim::kPanelWidth * column_stride, row_stride, 4 * row_stride};
}

WeightStrides panel_strides(int64_t depth) {
  return {1, prim::kPanelWidth * depth, prim::kPanelWidth, 4 * prim::kPanelWidth};
}

Tiling::Tiling(const Capabilities& capabilities, int64_t matrices, int64_t rows, int64_t columns,
               int64_t depth) {
  const int64_t side = group_side(capabilities);
  row_tiles = ceil_div(rows, side * kSpan);
  column_tiles = ceil_div(columns, side * kSpan);
  const int64_t tiles = matrices * row_tiles * column_tiles;
  const int64_t wanted = std::min(groups_to_fill(capabilities) / tiles, depth / kLeastPartDepth);
  part_depth = round_up(ceil_div(depth, std::max<int64_t>(wanted, 1)), side);
  parts = depth == 0 ? 1 : ceil_div(depth, part_depth);
  groups = tiles * parts;
}

Launcher& Tiling::start(Launcher& launcher) const {
  return launcher.start(groups).add({row_tiles, column_tiles, parts, part_depth});
}

ProductResult::ProductResult(const KernelRequest& request, Builder& builder)
    : dtype_(request.outputs[0]),
      extras_(request.inputs.size() - kFirstExtra),
      has_epilogue_(request.op.attributes.has("epilogue")),
      may_fail_(has_epilogue_ && request.op.attributes.program("epilogue").may_fail()),
      epilogue_(print_epilogue(request)),
      finish_(builder,
              with_epilogue(Source{"scalar", "product", "finish"}.reads("partials", "T"))) {}

Source ProductResult::with_epilogue(Source source) const {
  for (size_t i = 0; i < extras_; ++i) source.reads(fmt::format("extra{}", i), "f32");
  return source.writes("y", is_float(dtype_) ? value_type(dtype_) : bits_type(dtype_))
      .computes_on(accumulator_for(dtype_))
      .define("SPAN", kSpan)
      .define("EXTRAS", std::max<int64_t>(static_cast<int64_t>(extras_), 1))
      .define("CONSTANTS", std::ssize(epilogue_.constants))
      .define("EPILOGUE", epilogue_.statements);
}

Source ProductResult::complete(Source source) const {
  return with_epilogue(source.writes("partials", "T"));
}

void ProductResult::add_to(Launcher& launcher, const KernelShapes& shapes) const {
  const Layout& y = shapes.outputs[0];
  const std::span<const Layout> extras = shapes.inputs.subspan(kFirstExtra);
  const auto stride = [&](size_t i, int axis) {
    return extras.empty() ? 0 : broadcast_stride(extras[i], axis);
  };
  Nest rows(std::max<size_t>(extras_, 1));
  for (int axis = -2; axis >= -y.rank(); --axis) {
    rows.add(y.dim(axis), [&](size_t i) { return stride(i, axis); });
  }
  launcher.add({rows.count(), y.dim(-1)});
  for (size_t i = 0; i < rows.operands(); ++i) launcher.add({stride(i, -1)});
  launcher.add(rows).add(epilogue_.constants);
}

void ProductResult::launch(Launcher& launcher, const KernelArgs& args, bool writes_partials) const {
  launch(launcher, args,
         Buffers{args.inputs[0], args.inputs[1], writes_partials ? args.scratch : kUnused});
}

void ProductResult::launch(Launcher& launcher, const KernelArgs& args, Buffers buffers) const {
  for (const BufferSlice& extra : args.inputs.subspan(kFirstExtra)) buffers.push_back(extra);
  buffers.push_back(args.outputs[0]);
  launcher.launch(args, buffers, may_fail_ ? kDivisionByZero : nullptr);
}

size_t ProductResult::plan_finish(const KernelShapes& shapes, int64_t parts) {
  const Layout& y = shapes.outputs[0];
  finish_.reserve_axes(most_nest_axes(y));
  add_to(finish_.start_items(y.count()).add({parts}), shapes);
  return parts * y.count() * size_of(accumulator_for(dtype_));
}

void ProductResult::finish(const KernelArgs& args) { launch(finish_, args, Buffers{args.scratch}); }

}  // namespace oarlock::gpu
