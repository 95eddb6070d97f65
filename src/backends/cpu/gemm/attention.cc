// Attention with a running softmax. The queries of all the heads that share a key head are the rows
// of one product. A block of them meets the keys a block at a time, and only the scores of one tile
// of rows ever exist.
#include <cmath>

#include "backends/cpu/gemm/block_product.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/history_attention.h"
#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/gemm/running_softmax.h"
#include "backends/cpu/gemm/scratch.h"

namespace oarlock::cpu {
namespace gemm {
namespace {

// Each block of rows packs the keys and values anew.
constexpr int64_t kMostBlockRows = 768;
constexpr int64_t kFewestBlockKeys = 64;
constexpr int64_t kMostBlockKeys = 512;

// Where a row's own data lies.
struct RowPlaces {
  const float* mask;
  float* output;
};

// One worker's scratch, and the block that it is working on.
struct Work {
  int64_t rows;
  Matrix keys;  // Transposed.
  Matrix values;
  float* queries;
  float* sums;
  float* scores;
  float* masks;
  float* packed_keys;
  float* packed_values;
  SoftmaxRow* softmax;
  RowPlaces* places;
};

class AttentionKernel final : public GemmKernel {
 public:
  AttentionKernel(const KernelRequest& request, Isa isa)
      : GemmKernel(isa),
        history_(request, isa),
        softmax_step_(softmax_step(isa)),
        scale_{.scale = static_cast<float>(request.op.attributes.number("scale")),
               .has_scale = true},
        zero_nan_rows_(request.op.attributes.flag("zero_nan_rows")),
        masked_(request.inputs.size() > 3) {}

  std::string_view name() const override {
    return packs_ && !is_step_ ? "attention" : "attention.decode";
  }

  KernelPlan prepare(const KernelShapes& shapes) override {
    is_step_ = HistoryAttention::covers(shapes);
    if (is_step_) return history_.prepare(shapes);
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

    const int64_t rows = heads_ / groups_ * queries_;
    const int64_t batch = q.dim(0) * groups_;
    // The softmax of a score costs about as much as a panel more of depth.
    partition_ =
        Partition({batch, rows, kPanel, ceil_div(keys_ * (depth_ + width_ + kPanel), kPanel)},
                  kernels_, shapes.threads, kMostBlockRows);
    packs_ = rows > kernels_.tile_rows;
    block_keys_ = kChunkFloats / std::max(depth_, width_) / kFewestBlockKeys * kFewestBlockKeys;
    block_keys_ = std::min(std::clamp(block_keys_, kFewestBlockKeys, kMostBlockKeys),
                           round_up(keys_, kPanel));
    sum_stride_ = round_up(width_, kPanel);

    const int workers = partition_.workers();
    const int64_t block_rows = partition_.block_rows();
    ScratchLayout scratch;
    queries_scratch_ = scratch.add<float>(block_rows * depth_, workers);
    sums_ = scratch.add<float>(block_rows * sum_stride_, workers);
    scores_ = scratch.add<float>(kernels_.tile_rows * block_keys_, workers);
    masks_ = scratch.add<float>(masked_ ? kernels_.tile_rows * block_keys_ : 0, workers);
    packed_keys_ = scratch.add<float>(depth_ * block_keys_, workers);
    packed_values_ = scratch.add<float>(block_keys_ * sum_stride_, workers);
    softmax_ = scratch.add<SoftmaxRow>(block_rows, workers);
    places_ = scratch.add<RowPlaces>(block_rows, workers);
    return {scratch.bytes(), ProductSize{batch, rows, keys_, depth_ + width_}.flops(), workers > 1};
  }

  void run(const KernelArgs& args) override {
    if (is_step_) return history_.run(args);
    output_ = args.out<float>();
    if (keys_ == 0) {
      std::fill_n(output_, args.shapes.outputs[0].count(), 0.0F);
      return;
    }
    q_.first.data = args.in<float>(0);
    k_.first.data = args.in<float>(1);
    v_.first.data = args.in<float>(2);
    if (masked_) mask_.first.data = args.in<float>(3);
    std::byte* scratch = scratch_of(args);
    for_each_tile(args.parallel, partition_.workers(), partition_.blocks(),
                  [&](int64_t index, int worker) {
                    const Work work = start(partition_.block(index), scratch, worker);
                    for (int64_t key = 0; key < keys_; key += block_keys_) {
                      attend(work, key, std::min(block_keys_, keys_ - key));
                    }
                    finish(work);
                  });
  }

 private:
  Work start(const Block& block, std::byte* scratch, int worker) const {
    const int64_t batch = block.batch / groups_;
    const int64_t group = block.batch % groups_;
    const Work work{block.rows,
                    k_.at(batch, group).transposed(),
                    v_.at(batch, group),
                    queries_scratch_.in(scratch, worker),
                    sums_.in(scratch, worker),
                    scores_.in(scratch, worker),
                    masks_.in(scratch, worker),
                    packed_keys_.in(scratch, worker),
                    packed_values_.in(scratch, worker),
                    softmax_.in(scratch, worker),
                    places_.in(scratch, worker)};
    for (int64_t row = 0; row < block.rows;) {
      const int64_t head = group * (heads_ / groups_) + (block.row + row) / queries_;
      int64_t query = (block.row + row) % queries_;
      const int64_t count = std::min(block.rows - row, queries_ - query);
      kernels_.copy(q_.at(batch, head).from(query, 0), count, depth_, work.queries + row * depth_,
                    depth_);
      const Matrix mask = mask_.at(batch, head);
      const int64_t output_stride = heads_ * width_;
      float* output = output_ + batch * queries_ * output_stride + head * width_;
      for (const int64_t end = row + count; row < end; ++row, ++query) {
        work.softmax[row] = {nullptr, -INFINITY, 0, 1};
        work.places[row] = {mask.from(query, 0).data, output + query * output_stride};
      }
    }
    return work;
  }

  // Adds what the keys [key, key + count) contribute to each row.
  void attend(const Work& work, int64_t key, int64_t count) const {
    const Matrix keys = work.keys.from(0, key);
    const Matrix values = work.values.from(key, 0);
    if (packs_) {
      kernels_.pack(keys, depth_, count, work.packed_keys);
      kernels_.pack(values, count, width_, work.packed_values);
    }
    for (int64_t row = 0; row < work.rows; row += kernels_.tile_rows) {
      const int64_t rows = std::min(kernels_.tile_rows, work.rows - row);
      multiply({{work.queries + row * depth_, depth_}, depth_}, keys, work.packed_keys,
               {work.scores, block_keys_, false, &scale_}, rows, count);
      if (masked_) find_masks(work, row, rows, key, count);
      softmax_step_(work.scores, block_keys_, work.softmax + row, rows, count);
      for (int64_t i = row; key > 0 && i < row + rows; ++i) {
        float* sums = work.sums + i * sum_stride_;
        if (work.softmax[i].correction != 1) {
          kernels_.scale(sums, work.softmax[i].correction, sums, width_);
        };
      }
      multiply({{work.scores, block_keys_}, count}, values, work.packed_values,
               {work.sums + row * sum_stride_, sum_stride_, key > 0}, rows, width_);
    }
  }

  // `panels` holds b if this kernel packs, and is otherwise scratch. c has room for whole panels.
  void multiply(const Rows& a, const Matrix& b, float* panels, const Target& c, int64_t rows,
                int64_t columns) const {
    if (packs_) {
      kernels_.multiply(a, {panels, a.depth * kPanel}, c, rows, round_up(columns, kPanel), {});
    } else {
      multiply_block(
          kernels_,
          {.a = a, .b = b, .c = c, .rows = rows, .columns = columns, .right_scratch = panels});
    }
  }

  void find_masks(const Work& work, int64_t row, int64_t rows, int64_t key, int64_t count) const {
    const int64_t stride = mask_.first.column_stride;
    for (int64_t i = 0; i < rows; ++i) {
      const float* mask = work.places[row + i].mask + key * stride;
      if (stride != 1) {
        kernels_.copy({mask, 0, stride}, 1, count, work.masks + i * block_keys_, 0);
        mask = work.masks + i * block_keys_;
      }
      work.softmax[row + i].mask = mask;
    }
  }

  void finish(const Work& work) const {
    const float* unweighted = nullptr;
    for (int64_t row = 0; row < work.rows; ++row) {
      float* output = work.places[row].output;
      if (const float sum = work.softmax[row].sum; sum > 0) {
        kernels_.scale(work.sums + row * sum_stride_, 1 / sum, output, width_);
      } else if (!zero_nan_rows_) {
        std::fill_n(output, width_, NAN);
      } else if (unweighted) {
        std::copy_n(unweighted, width_, output);
      } else {
        weigh_by_zero(work, output);
        unweighted = output;
      }
    }
  }

  // Zero, except in a column of the values that holds NaN or an infinity.
  void weigh_by_zero(const Work& work, float* output) const {
    std::fill_n(work.scores, block_keys_, 0.0F);
    for (int64_t key = 0; key < keys_; key += block_keys_) {
      multiply_block(kernels_, {.a = {{work.scores}, std::min(block_keys_, keys_ - key)},
                                .b = work.values.from(key, 0),
                                .c = {output, 0, key > 0},
                                .rows = 1,
                                .columns = width_,
                                .right_scratch = work.packed_values});
    }
  }

  HistoryAttention history_;
  bool is_step_ = false;

  const SoftmaxStep softmax_step_;
  const Finish scale_;
  const bool zero_nan_rows_;
  const bool masked_;

  Heads q_, k_, v_, mask_;
  float* output_ = nullptr;
  int64_t heads_ = 0;
  int64_t groups_ = 0;
  int64_t queries_ = 0;
  int64_t keys_ = 0;
  int64_t depth_ = 0;  // Of a query or key.
  int64_t width_ = 0;  // Of a value.

  Partition partition_;
  bool packs_ = false;  // A single tile of rows reads keys and values in place.
  int64_t block_keys_ = 0;
  int64_t sum_stride_ = 0;
  ScratchPart<float> queries_scratch_, sums_, scores_, masks_, packed_keys_, packed_values_;
  ScratchPart<SoftmaxRow> softmax_;
  ScratchPart<RowPlaces> places_;
};

}  // namespace
}  // namespace gemm

std::unique_ptr<Kernel> create_attention(const KernelRequest& request, Isa isa) {
  if (!gemm::is_float32(request)) return nullptr;
  return std::make_unique<gemm::AttentionKernel>(request, isa);
}

}  // namespace oarlock::cpu
