#include "backends/cpu/gemm/attention/history_attention.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/gemm/block_product.h"
#include "backends/cpu/gemm/partition.h"

namespace oarlock::cpu::gemm {
namespace {

// A part's scores stay in the first cache.
constexpr int64_t kMostPartKeys = 1024;
constexpr int64_t kFewestPartKeys = 32;

void zero_hidden(const Matrix& visible, int64_t count, float* scores) {
  for (int64_t key = 0; key < count; ++key) {
    if (*visible.from(0, key).data == 0) scores[key] = 0;
  }
}

}  // namespace

HistoryAttention::HistoryAttention(const AttentionOperands& operands, const MicroKernels& kernels,
                                   Isa isa)
    : in_(operands),
      kernels_(kernels),
      loops_(history_loops(isa)),
      softmax_step_(softmax_step(isa)) {}

bool HistoryAttention::covers(const KernelShapes& shapes) const {
  const auto has_adjacent_columns = [&](int input) {
    const Layout& x = shapes.inputs[input];
    return x.count() > 0 && broadcast_stride(x, -1) == 1;
  };
  return in_.rows <= kMostRows && in_.keys > 0 && has_adjacent_columns(0) &&
         has_adjacent_columns(2) && (!in_.has_mask || in_.keys == 1 || has_adjacent_columns(3));
}

KernelPlan HistoryAttention::prepare(int threads) {
  // Waiting for an element takes about as long as a vector operation.
  workers_ = workers_for(in_.flops() / static_cast<double>(in_.rows), threads);
  parts_ = std::min(in_.even_parts(ceil_div(in_.keys, kMostPartKeys), workers_),
                    ceil_div(in_.keys, kFewestPartKeys));
  score_stride_ = round_up(ceil_div(in_.keys, parts_), kPanel);
  sum_stride_ = round_up(in_.width, kPanel);

  ScratchLayout scratch;
  scores_ = scratch.add<float>(in_.rows * score_stride_, workers_);
  panels_ = scratch.add<float>(
      in_.has_dense_keys() ? 0 : right_scratch_floats(in_.depth, score_stride_), workers_);
  sums_ = scratch.add<float>(in_.units * parts_ * in_.rows * sum_stride_);
  softmax_ = scratch.add<SoftmaxRow>(in_.units * parts_ * in_.rows);
  return {scratch.bytes(), in_.flops(), workers_ > 1};
}

void HistoryAttention::run(const KernelArgs& args) const {
  std::byte* scratch = scratch_of(args);
  for_each_tile(args.parallel, workers_, in_.units * parts_, [&](int64_t item, int worker) {
    attend(item, scratch, worker);
    if (parts_ == 1) merge(item, scratch);
  });
  for (int64_t unit = 0; parts_ > 1 && unit < in_.units; ++unit) merge(unit, scratch);
}

void HistoryAttention::attend(int64_t item, std::byte* scratch, int worker) const {
  const int64_t unit = item / parts_;
  const int64_t first = item % parts_ * in_.keys / parts_;
  const int64_t count = (item % parts_ + 1) * in_.keys / parts_ - first;
  const float* queries[kMostRows];
  SoftmaxRow softmax[kMostRows];
  for (int64_t row = 0; row < in_.rows; ++row) {
    const HeadRows head = in_.rows_from(unit, row);
    queries[row] = head.queries.data;
    softmax[row] = {in_.has_mask ? head.mask.from(0, first).data : nullptr, -INFINITY, 0, 1};
  }
  float* scores = scores_.in(scratch, worker);
  score(queries, {in_.keys_of(unit).from(first, 0), count, in_.depth}, scores,
        panels_.in(scratch, worker));
  for (int64_t row = 0; in_.has_visible && row < in_.rows; ++row) {
    zero_hidden(in_.rows_from(unit, row).visible.from(0, first), count,
                scores + row * score_stride_);
  }
  softmax_step_(scores, score_stride_, softmax, in_.rows, count);
  loops_.weigh({scores, score_stride_}, in_.rows,
               {in_.values_of(unit).from(first, 0), count, in_.width},
               sums_.in(scratch) + item * in_.rows * sum_stride_, sum_stride_);
  std::copy_n(softmax, in_.rows, softmax_.in(scratch) + item * in_.rows);
}

void HistoryAttention::score(const float* const* queries, const History& keys, float* scores,
                             float* panels) const {
  if (in_.has_dense_keys())
    return loops_.score(queries, in_.rows, keys, in_.scale, scores, score_stride_);
  // Some decoders keep their keys transposed, which makes this a plain product.
  const Finish scaled{.scale = in_.scale, .has_scale = true};
  multiply_block(kernels_, {.a = {.depth = in_.depth, .table = queries},
                            .b = keys.rows.transposed(),
                            .c = {scores, score_stride_, false, &scaled},
                            .rows = in_.rows,
                            .columns = keys.count,
                            .right_scratch = panels});
}

void HistoryAttention::merge(int64_t unit, std::byte* scratch) const {
  const int64_t rows = in_.rows;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t first = unit * parts_ * rows + row;
    SoftmaxRow* softmax = softmax_.in(scratch) + first;
    float largest = -INFINITY;
    for (int64_t part = 0; part < parts_; ++part)
      largest = std::max(largest, softmax[part * rows].largest);
    float total = 0;
    for (int64_t part = 0; part < parts_; ++part) {
      SoftmaxRow& own = softmax[part * rows];
      own.correction = own.largest == largest ? 1 : std::exp(own.largest - largest);
      total += own.sum * own.correction;
    }
    float* output = in_.rows_from(unit, row).output;
    const float* sums = sums_.in(scratch) + first * sum_stride_;
    const float normalizer = in_.normalizer(total);
    for (int64_t part = 0; part < parts_; ++part) {
      loops_.add_scaled(sums + part * rows * sum_stride_,
                        softmax[part * rows].correction * normalizer, part > 0, output, in_.width);
    }
    if (std::isnan(total)) in_.replace_nan_row(unit, output);
  }
}

}  // namespace oarlock::cpu::gemm
