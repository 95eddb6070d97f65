#include "backends/cpu/gemm/history_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/gemm/partition.h"

namespace oarlock::cpu::gemm {
namespace {

// A part's scores stay in the first cache.
constexpr int64_t kMostPartKeys = 1024;
constexpr int64_t kFewestPartKeys = 32;
// With so many units for each worker, one more or less matters little.
constexpr int64_t kEnoughUnits = 8;

}  // namespace

HistoryAttention::HistoryAttention(const KernelRequest& request, Isa isa)
    : loops_(history_loops(isa)),
      softmax_step_(softmax_step(isa)),
      scale_(static_cast<float>(request.op.attributes.number("scale"))),
      zero_nan_rows_(request.op.attributes.flag("zero_nan_rows")),
      masked_(request.inputs.size() > 3) {}

bool HistoryAttention::covers(const KernelShapes& shapes) {
  const auto has_adjacent_columns = [](const Layout& x) {
    return x.rank() > 0 && x.count() > 0 && broadcast_stride(x, -1) == 1;
  };
  const Layout& q = shapes.inputs[0];
  return std::ranges::all_of(shapes.inputs, has_adjacent_columns) &&
         q.dim(1) / shapes.inputs[1].dim(1) * q.dim(2) <= kMostRows;
}

KernelPlan HistoryAttention::prepare(const KernelShapes& shapes) {
  const Layout& q = shapes.inputs[0];
  const Layout& v = shapes.inputs[2];
  q_ = Heads(q);
  k_ = Heads(shapes.inputs[1]);
  v_ = Heads(v);
  if (masked_) mask_ = Heads(shapes.inputs[3]);
  heads_ = q.dim(1);
  queries_ = q.dim(2);
  depth_ = q.dim(3);
  groups_ = v.dim(1);
  keys_ = v.dim(2);
  width_ = v.dim(3);
  units_ = q.dim(0) * groups_;
  rows_ = heads_ / groups_ * queries_;

  const ProductSize size{units_, rows_, keys_, depth_ + width_};
  // Waiting for an element takes about as long as a vector operation.
  workers_ = workers_for(size.flops() / static_cast<double>(rows_), shapes.threads);
  const int64_t even =
      units_ >= kEnoughUnits * workers_ ? 1 : workers_ / std::gcd<int64_t>(units_, workers_);
  parts_ =
      std::min(round_up(ceil_div(keys_, kMostPartKeys), even), ceil_div(keys_, kFewestPartKeys));
  score_stride_ = round_up(ceil_div(keys_, parts_), kPanel);
  sum_stride_ = round_up(width_, kPanel);

  ScratchLayout scratch;
  scores_ = scratch.add<float>(rows_ * score_stride_, workers_);
  sums_ = scratch.add<float>(units_ * parts_ * rows_ * sum_stride_);
  softmax_ = scratch.add<SoftmaxRow>(units_ * parts_ * rows_);
  return {scratch.bytes(), size.flops(), workers_ > 1};
}

void HistoryAttention::run(const KernelArgs& args) {
  q_.first.data = args.in<float>(0);
  k_.first.data = args.in<float>(1);
  v_.first.data = args.in<float>(2);
  if (masked_) mask_.first.data = args.in<float>(3);
  std::byte* scratch = scratch_of(args);
  for_each_tile(args.parallel, workers_, units_ * parts_, [&](int64_t item, int worker) {
    attend(item, scratch, worker);
    if (parts_ == 1) merge(item, scratch, args.out<float>());
  });
  for (int64_t unit = 0; parts_ > 1 && unit < units_; ++unit)
    merge(unit, scratch, args.out<float>());
}

int64_t HistoryAttention::head_of(int64_t unit, int64_t row) const {
  return unit % groups_ * (heads_ / groups_) + row / queries_;
}

void HistoryAttention::attend(int64_t item, std::byte* scratch, int worker) const {
  const int64_t unit = item / parts_;
  const int64_t batch = unit / groups_;
  const int64_t first = item % parts_ * keys_ / parts_;
  const int64_t count = (item % parts_ + 1) * keys_ / parts_ - first;
  const float* queries[kMostRows];
  SoftmaxRow softmax[kMostRows];
  for (int64_t row = 0; row < rows_; ++row) {
    const int64_t head = head_of(unit, row);
    queries[row] = q_.at(batch, head).from(row % queries_, 0).data;
    const float* mask = masked_ ? mask_.at(batch, head).from(row % queries_, first).data : nullptr;
    softmax[row] = {mask, -INFINITY, 0, 1};
  }
  float* scores = scores_.in(scratch, worker);
  loops_.score(queries, rows_, {k_.at(batch, unit % groups_).from(first, 0), count, depth_}, scale_,
               scores, score_stride_);
  softmax_step_(scores, score_stride_, softmax, rows_, count);
  loops_.weigh({scores, score_stride_}, rows_,
               {v_.at(batch, unit % groups_).from(first, 0), count, width_},
               sums_.in(scratch) + item * rows_ * sum_stride_, sum_stride_);
  std::copy_n(softmax, rows_, softmax_.in(scratch) + item * rows_);
}

void HistoryAttention::merge(int64_t unit, std::byte* scratch, float* outputs) const {
  for (int64_t row = 0; row < rows_; ++row) {
    const int64_t first = unit * parts_ * rows_ + row;
    SoftmaxRow* softmax = softmax_.in(scratch) + first;
    float largest = -INFINITY;
    for (int64_t part = 0; part < parts_; ++part)
      largest = std::max(largest, softmax[part * rows_].largest);
    float total = 0;
    for (int64_t part = 0; part < parts_; ++part) {
      SoftmaxRow& own = softmax[part * rows_];
      own.correction = own.largest == largest ? 1 : std::exp(own.largest - largest);
      total += own.sum * own.correction;
    }
    const int64_t query = unit / groups_ * queries_ + row % queries_;
    float* output = outputs + (query * heads_ + head_of(unit, row)) * width_;
    if (total > 0) {
      const float* sums = sums_.in(scratch) + first * sum_stride_;
      for (int64_t part = 0; part < parts_; ++part) {
        const float factor = softmax[part * rows_].correction / total;
        loops_.add_scaled(sums + part * rows_ * sum_stride_, factor, part > 0, output, width_);
      }
    } else if (zero_nan_rows_) {
      weigh_by_zero(unit, output);
    } else {
      std::fill_n(output, width_, NAN);
    }
  }
}

// Zero, except in a column of the values that holds NaN or an infinity.
void HistoryAttention::weigh_by_zero(int64_t unit, float* output) const {
  const Matrix values = v_.at(unit / groups_, unit % groups_);
  std::fill_n(output, width_, 0.0F);
  for (int64_t key = 0; key < keys_; ++key)
    loops_.add_scaled(values.from(key, 0).data, 0, true, output, width_);
}

}  // namespace oarlock::cpu::gemm
