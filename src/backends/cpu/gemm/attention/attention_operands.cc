#include "backends/cpu/gemm/attention/attention_operands.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/math.h"

namespace oarlock::cpu::gemm {

Heads::Heads(const Layout& layout) {
  if (layout.count() == 0) return;
  batches_ = layout.rank() == 4 ? layout.dim(0) : 1;
  batch_stride_ = broadcast_stride(layout, -4);
  head_stride_ = broadcast_stride(layout, -3);
  first_ = {nullptr, broadcast_stride(layout, -2), broadcast_stride(layout, -1)};
}

AttentionOperands::AttentionOperands(const KernelRequest& request)
    : scale(static_cast<float>(request.op.attributes.number("scale"))),
      has_mask(request.inputs.size() > 3),
      has_visible(request.inputs.size() > 4),
      zero_nan_rows_(request.op.attributes.flag("zero_nan_rows")) {}

void AttentionOperands::prepare(const KernelShapes& shapes) {
  const Layout& q = shapes.inputs[0];
  const Layout& v = shapes.inputs[2];
  q_ = Heads(q);
  k_ = Heads(shapes.inputs[1]);
  v_ = Heads(v);
  if (has_mask) mask_ = Heads(shapes.inputs[3]);
  if (has_visible) visible_ = Heads(shapes.inputs[4]);
  heads_ = q.dim(1);
  queries_ = q.dim(2);
  groups_ = v.dim(1);
  if (groups_ == 0) fail(ErrorKind::kInput, "attention needs at least one key head");
  units = q.dim(0) * groups_;
  rows = heads_ / groups_ * queries_;
  keys = v.dim(2);
  depth = q.dim(3);
  width = v.dim(3);
}

void AttentionOperands::bind(const KernelArgs& args) {
  q_.bind(args.in<float>(0));
  k_.bind(args.in<float>(1));
  v_.bind(args.in<float>(2));
  if (has_mask) mask_.bind(args.in<float>(3));
  if (has_visible) visible_.bind(args.in<float>(4));
  output_ = args.out<float>();
}

HeadRows AttentionOperands::rows_from(int64_t unit, int64_t row) const {
  const int64_t batch = unit / groups_;
  const int64_t head = unit % groups_ * (heads_ / groups_) + row / queries_;
  const int64_t query = row % queries_;
  return {queries_ - query, q_.at(batch, head).from(query, 0),
          has_mask ? mask_.at(batch, head).from(query, 0) : Matrix{},
          has_visible ? visible_.at(batch, head).from(query, 0) : Matrix{},
          output_ + (batch * queries_ + query) * output_stride() + head * width};
}

int64_t AttentionOperands::even_parts(int64_t least, int workers) const {
  // With so many for each worker, one more or less matters little.
  constexpr int64_t kEnough = 8;
  if (units * least >= kEnough * workers) return least;
  return round_up(least, workers / std::gcd<int64_t>(units, workers));
}

float AttentionOperands::normalizer(float total) const {
  if (total != 0) return 1 / total;
  // Every weight was zero, so the sums are zero but for what the values hold that is not finite.
  return zero_nan_rows_ ? 1 : NAN;
}

void AttentionOperands::replace_nan_row(int64_t unit, float* output) const {
  if (!zero_nan_rows_) return;
  const Matrix values = values_of(unit);
  std::fill_n(output, width, 0.0F);
  for (int64_t key = 0; key < keys; ++key) {
    for (int64_t i = 0; i < width; ++i) output[i] += 0 * *values.from(key, i).data;
  }
}

}  // namespace oarlock::cpu::gemm
