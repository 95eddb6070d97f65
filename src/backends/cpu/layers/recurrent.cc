// A step multiplies the state by a few blocks of weights at a time, and finishes those units while
// the sums are in cache. Directions and sequences are independent, so threads that get their own
// need not meet at every step.
#include "backends/cpu/denormals.h"
#include "backends/cpu/gemm/block_product.h"
#include "backends/cpu/gemm/scratch.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/layers/layers.h"
#include "backends/cpu/simd/layer_loops.h"
#include "backends/reference/kernels.h"

namespace oarlock::cpu {
namespace {

using gemm::kPanel;

constexpr int64_t kChunkBlocks = 4;
constexpr int64_t kMostRows = 48;
// Below these many multiply-adds, threads cost more than they give.
constexpr double kLeastSharedWork = 2e5;
constexpr int64_t kLeastSharedStep = 1 << 17;
// A run can be stopped after about this many.
constexpr int64_t kMostUninterrupted = 1 << 26;

class RecurrentKernel final : public CpuKernel {
 public:
  RecurrentKernel(const Operation& op, Isa isa)
      : CpuKernel(op.attributes.text("cell") == "lstm" ? "recurrent.lstm" : "recurrent.gru"),
        products_(gemm::micro_kernels(isa)),
        is_lstm_(op.attributes.text("cell") == "lstm"),
        reverse_(op.attributes.flag("reverse")),
        cell_(is_lstm_ ? layer_loops(isa).lstm_cell : layer_loops(isa).gru_cell) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& x = shapes.inputs[0];
    steps_ = x.dim(0);
    batch_ = x.dim(1);
    directions_ = x.dim(2);
    gates_ = x.dim(3);
    units_ = x.dim(4);
    chunks_ = ceil_div(units_, kChunkBlocks * kPanel);
    const double work = static_cast<double>(x.count()) * static_cast<double>(units_);
    const int threads = work < kLeastSharedWork ? 1 : shapes.threads;
    const int64_t weights = gates_ * units_ * units_;

    // Large weights are divided among the threads, so that each share stays in one core's cache.
    const int64_t wanted = ceil_div(threads, directions_);
    parts_ = weights >= kLeastSharedStep ? std::min(wanted, chunks_) : 1;
    rows_ = ceil_div(batch_, std::max(ceil_div(wanted, parts_), ceil_div(batch_, kMostRows)));
    tiles_ = directions_ * ceil_div(batch_, rows_) * parts_;
    span_ = parts_ > 1 ? 1 : ceil_div(kMostUninterrupted, weights * rows_);
    is_shared_ = threads > 1 && tiles_ > 1;

    gemm::ScratchLayout scratch;
    states_ = scratch.add<float>(shapes.outputs[1].count(), 2);
    sums_ = scratch.add<float>(rows_ * kChunkBlocks * gates_ * kPanel, is_shared_ ? threads : 1);
    return {scratch.bytes(), 2 * work, is_shared_};
  }

  void run(const KernelArgs& args) override {
    reference::check_sequence_lengths({args.in<int32_t>(2), static_cast<size_t>(batch_)}, steps_);
    const int64_t state_size = directions_ * batch_ * units_;
    if (is_lstm_) std::copy_n(args.in<float>(4), state_size, args.out<float>(2));
    for (int64_t first = 0; first < steps_; first += span_) {
      const auto run_tile = [&](int64_t tile, int worker) {
        const FlushDenormals scope;
        for (int64_t step = first; step < std::min(first + span_, steps_); ++step) {
          advance(args, tile, step, worker);
        }
      };
      if (is_shared_) {
        args.parallel.for_each(tiles_, run_tile);
      } else {
        if (first > 0) args.parallel.check_stop();
        for (int64_t tile = 0; tile < tiles_; ++tile) run_tile(tile, 0);
      }
    }
    std::copy_n(state_before(args, steps_), state_size, args.out<float>(1));
  }

 private:
  const float* state_before(const KernelArgs& args, int64_t step) const {
    return step == 0 ? args.in<float>(3) : state_after(args, step - 1);
  }
  float* state_after(const KernelArgs& args, int64_t step) const {
    return states_.in(args.scratch.host(), static_cast<int>(step % 2));
  }

  void advance(const KernelArgs& args, int64_t tile, int64_t step, int worker) const {
    const int64_t groups = tiles_ / (directions_ * parts_);
    const int64_t part = tile / groups % parts_;
    const int64_t begin = chunks_ * part / parts_;
    const int64_t end = chunks_ * (part + 1) / parts_;
    // Back and forth, so that weights too large for the cache are not all evicted at each step.
    for (int64_t i = begin; i < end; ++i) {
      const int64_t chunk = step % 2 == 0 ? i : begin + end - 1 - i;
      advance_chunk(args, step, tile / (groups * parts_), tile % groups * rows_,
                    chunk * kChunkBlocks * kPanel, sums_.in(args.scratch.host(), worker));
    }
  }

  void advance_chunk(const KernelArgs& args, int64_t step, int64_t direction, int64_t first_row,
                     int64_t unit, float* sums) const {
    const int64_t units = std::min(kChunkBlocks * kPanel, units_ - unit);
    const float* h = state_before(args, step);
    gemm::BlockProduct product;
    product.rows = std::min(rows_, batch_ - first_row);
    product.columns = round_up(units, kPanel) * gates_;
    product.a = {{h + (direction * batch_ + first_row) * units_, units_}, units_};
    const int64_t first_column = (direction * round_up(units_, kPanel) + unit) * gates_;
    product.packed = {args.in<float>(1) + first_column * units_, units_ * kPanel};
    product.c = {sums, product.columns};
    if (product.rows <= products_.tile_rows) {
      products_.multiply(product.a, product.packed, product.c, product.rows, product.columns, {});
    } else {
      gemm::multiply_block(products_, product);
    }

    const int64_t time = reverse_ && direction == directions_ - 1 ? steps_ - 1 - step : step;
    for (int64_t row = first_row; row < first_row + product.rows; ++row, sums += product.columns) {
      const int64_t place = (time * batch_ + row) * directions_ + direction;
      const int64_t state = (direction * batch_ + row) * units_ + unit;
      float* next_h = state_after(args, step) + state;
      float* y = args.out<float>() + place * units_ + unit;
      if (time >= args.in<int32_t>(2)[row]) {
        std::copy_n(h + state, units, next_h);
        std::fill_n(y, units, 0.0F);
        continue;
      }
      cell_({units, args.in<float>(0) + place * gates_ * units_ + unit, units_, sums, h + state,
             is_lstm_ ? nullptr : args.in<float>(4) + direction * units_ + unit,
             is_lstm_ ? args.out<float>(2) + state : nullptr, next_h});
      std::copy_n(next_h, units, y);
    }
  }

  const gemm::MicroKernels products_;
  const bool is_lstm_;
  const bool reverse_;
  void (*const cell_)(const CellOperands&);

  int64_t steps_ = 0;
  int64_t batch_ = 0;
  int64_t directions_ = 0;
  int64_t gates_ = 0;
  int64_t units_ = 0;
  int64_t chunks_ = 0;
  // A tile is one direction, one of `parts_` of its chunks and `rows_` sequences, for `span_`
  // steps.
  int64_t parts_ = 0;
  int64_t rows_ = 0;
  int64_t span_ = 0;
  int64_t tiles_ = 0;
  bool is_shared_ = false;
  gemm::ScratchPart<float> states_;  // Two, which the steps write in turn.
  gemm::ScratchPart<float> sums_;
};

}  // namespace

std::unique_ptr<Kernel> create_recurrent(const KernelRequest& request, Isa isa) {
  return create_for_float32<RecurrentKernel>(request, isa);
}

}  // namespace oarlock::cpu
