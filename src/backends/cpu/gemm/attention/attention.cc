// Attention with a running softmax. A thread takes some strips of one unit's rows. They meet the
// keys a block at a time, and only the scores of one strip and one block ever exist.
#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "backends/cpu/gemm/attention/attention_loops.h"
#include "backends/cpu/gemm/attention/attention_operands.h"
#include "backends/cpu/gemm/attention/history_attention.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/gemm/scratch.h"

namespace oarlock::cpu {
namespace gemm {
namespace {

// Each part of the rows reads the keys and values anew. Larger parts would save little of that,
// and leave threads waiting longer for the last one.
constexpr int64_t kMostPartRows = 384;
// In vector operations. A run can be stopped only between parts.
constexpr double kLongestPart = 32e6;
// Blocks of a multiple of this many keys make whole tiles in every strip.
constexpr int64_t kKeyUnit = 24;

// Rows that lie a multiple of this many floats apart crowd into a few sets of the second cache.
constexpr int64_t kCrowdedStride = 1024;

// Rows that lie an odd number of cache lines apart spread over all the sets of a cache.
int64_t odd_lines(int64_t floats) { return round_up(floats, kPanel) | kPanel; }

// Some strips of a unit, and one worker's scratch for them.
struct Part {
  int64_t index;
  int64_t unit;
  int64_t first_strip;
  int64_t end_strip;
  std::byte* scratch;
  int worker;

  float* operator[](const ScratchPart<float>& part) const { return part.in(scratch, worker); }
};

struct RowRange {
  int64_t row;
  int64_t rows;
};

struct Strip : QueryStrip, RowRange {};

class AttentionKernel final : public GemmKernel {
 public:
  AttentionKernel(const KernelRequest& request, Isa isa)
      : GemmKernel(isa), loops_(attention_loops(isa)), in_(request), history_(in_, kernels_, isa) {}

  std::string_view name() const override { return is_step_ ? "attention.decode" : "attention"; }

  KernelPlan prepare(const KernelShapes& shapes) override {
    in_.prepare(shapes);
    is_step_ = history_.covers(shapes);
    if (is_step_) return history_.prepare(shapes.threads);
    divide_rows(shapes.threads);
    const int64_t strip_lanes = loops_.strip_vectors * loops_.lanes;
    // The scores take up to half of the first cache, and keys and values a chunk of the second.
    const int64_t most_keys =
        std::min(kernels_.blocking.depth * 8 / strip_lanes,
                 kernels_.blocking.chunk_floats / (in_.depth + in_.width + 1));
    const int64_t blocks =
        ceil_div(in_.keys, std::max(most_keys / kKeyUnit, int64_t{4}) * kKeyUnit);
    block_keys_ = blocks <= 1 ? in_.keys : round_up(ceil_div(in_.keys, blocks), kKeyUnit);

    const int64_t part_lanes = ceil_div(strips_, parts_) * strip_lanes;
    ScratchLayout scratch;
    queries_ = scratch.add<float>(part_lanes * in_.depth, workers_);
    largest_ = scratch.add<float>(part_lanes, workers_);
    totals_ = scratch.add<float>(part_lanes, workers_);
    sums_ = scratch.add<float>(part_lanes * in_.width, workers_);
    keys_ = scratch.add<float>(block_keys_ * odd_lines(in_.depth), workers_);
    values_ = scratch.add<float>(block_keys_ * odd_lines(in_.width), workers_);
    scores_ = scratch.add<float>(block_keys_ * strip_lanes, workers_);
    visible_ = scratch.add<float>(in_.has_visible ? block_keys_ * strip_lanes : 0, workers_);
    return {scratch.bytes(), in_.flops(), workers_ > 1};
  }

  void run(const KernelArgs& args) override {
    in_.bind(args);
    if (is_step_) return history_.run(args);
    if (in_.keys == 0) {
      std::fill_n(args.out<float>(), args.shapes.outputs[0].count(), 0.0F);
      return;
    }
    std::byte* scratch = scratch_of(args);
    for_each_tile(args.parallel, workers_, in_.units * parts_, [&](int64_t index, int worker) {
      const Part part = part_at(index, scratch, worker);
      for_each_strip(part, [&](const Strip& strip) { start(part, strip); });
      for (int64_t key = 0; key < in_.keys; key += block_keys_) attend(part, key);
      for_each_strip(part, [&](const Strip& strip) { finish(part, strip); });
    });
  }

 private:
  void divide_rows(int threads) {
    vectors_ = std::max<int64_t>(ceil_div(in_.rows, loops_.lanes), 1);
    strips_ = ceil_div(vectors_, loops_.strip_vectors);
    // The softmax of a score costs about as much as a panel more of depth.
    const double operations = static_cast<double>(vectors_) * static_cast<double>(in_.keys) *
                              static_cast<double>(in_.depth + in_.width + kPanel);
    workers_ = workers_for(operations * static_cast<double>(in_.units), threads);
    const int64_t most_rows = std::clamp<int64_t>(
        kernels_.blocking.left_floats / (in_.depth + in_.width + 1), 1, kMostPartRows);
    const int64_t least = std::max(ceil_div(in_.rows, most_rows),
                                   static_cast<int64_t>(operations / kLongestPart) + 1);
    parts_ = std::min(in_.even_parts(least, workers_), strips_);
    if (in_.units * parts_ == 1) workers_ = 1;
  }

  Part part_at(int64_t index, std::byte* scratch, int worker) const {
    const int64_t number = index % parts_;
    return {index,   index / parts_, number * strips_ / parts_, (number + 1) * strips_ / parts_,
            scratch, worker};
  }

  // Strips differ by at most a vector, since a narrow one is slow.
  int64_t row_of(int64_t strip) const { return strip * vectors_ / strips_ * loops_.lanes; }

  RowRange rows_of(const Part& part) const {
    const int64_t row = row_of(part.first_strip);
    return {row, std::min(row_of(part.end_strip), in_.rows) - row};
  }

  template <class Visit>
  void for_each_strip(const Part& part, const Visit& visit) const {
    int64_t row = row_of(part.first_strip);
    for (int64_t strip = part.first_strip, lane = 0; strip < part.end_strip; ++strip) {
      const int64_t lanes = row_of(strip + 1) - row;
      visit(Strip{{lanes, part[queries_] + lane * in_.depth, part[largest_] + lane,
                   part[totals_] + lane, part[sums_] + lane * in_.width},
                  {row, std::min(lanes, in_.rows - row)}});
      row += lanes;
      lane += lanes;
    }
  }

  // Calls `visit(head, lane)` for the rows of each head in the range, which begin at that lane.
  template <class Visit>
  void for_each_head(const Part& part, const RowRange& range, const Visit& visit) const {
    for (int64_t lane = 0; lane < range.rows;) {
      HeadRows head = in_.rows_from(part.unit, range.row + lane);
      head.count = std::min(head.count, range.rows - lane);
      visit(head, lane);
      lane += head.count;
    }
  }

  void start(const Part& part, const Strip& strip) const {
    const int64_t floats = strip.lanes * in_.depth;
    if (strip.rows < strip.lanes) std::fill_n(strip.queries, floats, 0.0F);
    for_each_head(part, strip, [&](const HeadRows& head, int64_t lane) {
      kernels_.copy(head.queries.transposed(), in_.depth, head.count, strip.queries + lane,
                    strip.lanes);
    });
    kernels_.scale(strip.queries, in_.scale, strip.queries, floats);
    std::fill_n(strip.largest, strip.lanes, std::numeric_limits<float>::lowest());
    std::fill_n(strip.total, strip.lanes, 0.0F);
  }

  // Lists what will be touched after the block of keys from `key` on. The rows of a head lie too
  // far apart for the processor to foresee them. A worker's next part is usually the next in
  // number.
  void look_ahead(const Part& part, int64_t key, Wanted& wanted) const {
    const auto add_block = [&](int64_t unit, int64_t first) {
      const int64_t count = std::min(block_keys_, in_.keys - first);
      wanted.add(in_.keys_of(unit).from(first, 0), count, in_.depth);
      wanted.add(in_.values_of(unit).from(first, 0), count, in_.width);
    };
    const int64_t blocks_left = (in_.keys - key - 1) / block_keys_;
    if (blocks_left > 0) add_block(part.unit, key + block_keys_);
    if (blocks_left == 1 || block_keys_ == in_.keys) {
      for_each_head(part, rows_of(part), [&](const HeadRows& head, int64_t /*lane*/) {
        wanted.add({head.output, in_.output_stride()}, head.count, in_.width);
      });
    }
    if (blocks_left > 0 || part.index + 1 == in_.units * parts_) return;
    const Part next = part_at(part.index + 1, part.scratch, part.worker);
    for_each_head(next, rows_of(next), [&](const HeadRows& head, int64_t /*lane*/) {
      wanted.add(head.queries, head.count, in_.depth);
    });
    add_block(next.unit, 0);
  }

  Matrix copied(const Matrix& x, int64_t count, int64_t columns, float* room) const {
    kernels_.copy(x, count, columns, room, odd_lines(columns));
    return {room, odd_lines(columns)};
  }

  // Adds what the block of keys from `key` on contributes.
  void attend(const Part& part, int64_t key) const {
    Wanted wanted;
    look_ahead(part, key, wanted);
    const int64_t count = std::min(block_keys_, in_.keys - key);
    // Keys are read along a few rows at a time, which they can be in place. Values are read down.
    const Matrix keys = in_.keys_of(part.unit).from(key, 0);
    const bool in_place = in_.has_dense_keys() && keys.row_stride % kCrowdedStride != 0;
    const KeyBlock whole{
        .count = count,
        .is_first = key == 0,
        .keys = in_place ? keys : copied(keys, count, in_.depth, part[keys_]),
        .values = copied(in_.values_of(part.unit).from(key, 0), count, in_.width, part[values_]),
        .depth = in_.depth,
        .width = in_.width,
        .scores = part[scores_],
        .has_mask = in_.has_mask,
        .visible = in_.has_visible ? part[visible_] : nullptr,
        .wanted = &wanted};
    std::optional<float> key_norm;
    for_each_strip(part, [&](const Strip& strip) {
      KeyBlock block = whole;
      if (in_.has_mask) {
        gather(part, strip, &HeadRows::mask, key, block.count, block.scores);
        block.count = count_needed(strip, whole, key_norm);
      }
      if (block.count == 0) return;
      if (in_.has_visible)
        gather(part, strip, &HeadRows::visible, key, block.count, part[visible_]);
      loops_.attend(strip, block);
    });
  }

  // Turns `count` columns of a mask, from `key` on, into rows of the strip.
  void gather(const Part& part, const Strip& strip, Matrix HeadRows::*mask, int64_t key,
              int64_t count, float* target) const {
    for_each_head(part, strip, [&](const HeadRows& head, int64_t lane) {
      kernels_.copy((head.*mask).from(0, key).transposed(), count, head.count, target + lane,
                    strip.lanes);
    });
  }

  // Causal masks and padding hide the last keys. Those are skipped where that changes nothing: not
  // if a product could outweigh the mask, or if anything is not finite.
  int64_t count_needed(const Strip& strip, const KeyBlock& block,
                       std::optional<float>& key_norm) const {
    if (loops_.count_needed(strip, block, strip.rows, 0) == block.count) return block.count;
    if (!key_norm) {
      key_norm = loops_.norm(block.keys, block.count, in_.depth) +
                 0 * loops_.norm(block.values, block.count, in_.width);
    }
    const float query_norm = loops_.norm({strip.queries, strip.lanes}, in_.depth, strip.lanes);
    return loops_.count_needed(strip, block, strip.rows, query_norm * *key_norm);
  }

  void finish(const Part& part, const Strip& strip) const {
    float* factors = strip.largest;
    for (int64_t lane = 0; lane < strip.rows; ++lane)
      factors[lane] = in_.normalizer(strip.total[lane]);
    loops_.scale_sums(strip, in_.width, factors);
    for_each_head(part, strip, [&](const HeadRows& head, int64_t lane) {
      const int64_t stride = in_.output_stride();
      kernels_.copy({strip.sums + lane, 1, strip.lanes}, head.count, in_.width, head.output,
                    stride);
      for (int64_t row = 0; row < head.count; ++row) {
        if (std::isnan(strip.total[lane + row]))
          in_.replace_nan_row(part.unit, head.output + row * stride);
      }
    });
  }

  const AttentionLoops loops_;
  AttentionOperands in_;
  HistoryAttention history_;
  bool is_step_ = false;

  int64_t vectors_ = 0;  // These three are of one unit's rows.
  int64_t strips_ = 0;
  int64_t parts_ = 0;
  int64_t block_keys_ = 0;
  int workers_ = 1;
  ScratchPart<float> queries_, largest_, totals_, sums_, keys_, values_, scores_, visible_;
};

}  // namespace
}  // namespace gemm

std::unique_ptr<Kernel> create_attention(const KernelRequest& request, Isa isa) {
  if (!gemm::is_float32(request)) return nullptr;
  return std::make_unique<gemm::AttentionKernel>(request, isa);
}

}  // namespace oarlock::cpu
