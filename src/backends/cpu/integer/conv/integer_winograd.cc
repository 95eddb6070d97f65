#include "backends/cpu/integer/conv/integer_winograd.h"

#include <cstdlib>
#include <cstring>

#include "backends/cpu/caches.h"
#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/integer/byte_dot.h"
#include "backends/cpu/kernels.h"

namespace oarlock::cpu {
namespace {

using gemm::kPanel;

constexpr int64_t kLineBytes = 64;
constexpr int64_t kLargestCode = 128;
constexpr int64_t kMostDepth = 256;
// A block has about so many tiles, as the cache allows.
constexpr int64_t kFewestTiles = 18;
constexpr int64_t kMostTiles = 42;

// In the time that one row of a matrix takes with one input channel of a panel, for each matrix.
constexpr double kWeightCost = 3.5;  // Transforming that channel of the panel.
constexpr double kInputCost = 0.25;  // Transforming that channel of the row.
constexpr double kOutputCost = 10;   // Storing the row's products, and transforming them back.

int64_t count_matrices(const WinogradLoops& loops) { return (loops.tile + 2) * (loops.tile + 2); }

// An odd number of lines, so that the matrices fall in different sets of the cache.
template <class T>
int64_t matrix_stride(int64_t count) {
  constexpr int64_t kLine = kLineBytes / sizeof(T);
  return (ceil_div(count, kLine) | 1) * kLine;
}

}  // namespace

struct IntegerWinograd::Job {
  const KernelArgs& args;
  const IntegerResults& results;
  Range tiles;
  int64_t slice_depth;
  std::byte* scratch;
  int worker;
};

IntegerWinograd::IntegerWinograd(const Attributes& attributes, Isa isa)
    : isa_(isa), inputs_(attributes.integer("inputs")), outputs_(attributes.integer("channels")) {
  const Ints ones{1, 1};
  if (attributes.ints("kernel") == Ints{3, 3} && attributes.ints("strides") == ones &&
      attributes.ints("dilations") == ones && attributes.integer("groups") == 1 && inputs_ >= 16 &&
      inputs_ % 4 == 0 && !has_byte_dot(isa)) {
    multiply_ = word_loop(isa);
  }
}

int64_t IntegerWinograd::count_tiles(int64_t tile) const {
  return output_[0] * ceil_div(output_[1], tile) * ceil_div(output_[2], tile);
}

int64_t IntegerWinograd::slice_depth(const WinogradLoops& loops, int64_t largest_weight) const {
  const int64_t exact = ((int64_t{1} << loops.result_bits) - 1) / (largest_weight * 9 * 255);
  return std::min({exact / 4 * 4, kMostDepth, inputs_});
}

double IntegerWinograd::estimate(const Plan& plan) const {
  const auto tiles = static_cast<double>(ceil_div(count_tiles(plan.loops.tile), plan.tile_parts));
  const auto panels = static_cast<double>(ceil_div(ceil_div(outputs_, kPanel), plan.panel_parts));
  const auto slices = static_cast<double>(ceil_div(inputs_, slice_depth(plan.loops, kLargestCode)));
  const auto depth = static_cast<double>(inputs_);
  const double panel = depth * (tiles + kWeightCost) + slices * tiles * kOutputCost;
  const int64_t rounds = ceil_div(plan.tile_parts * plan.panel_parts, plan.workers);
  return static_cast<double>(rounds * count_matrices(plan.loops)) *
         (panels * panel + tiles * depth * kInputCost);
}

void IntegerWinograd::consider(const WinogradLoops& loops, int workers) {
  const int64_t tiles = count_tiles(loops.tile);
  const int64_t fitting = cache_sizes().second / 2 / (count_matrices(loops) * inputs_ * 2);
  const int64_t fewest_parts = ceil_div(tiles, std::clamp(fitting, kFewestTiles, kMostTiles));
  const int64_t most_panel_parts = std::min<int64_t>(workers, ceil_div(outputs_, 2 * kPanel));
  for (int64_t parts = fewest_parts; parts < fewest_parts + workers && parts <= tiles; ++parts) {
    for (int64_t panel_parts = 1; panel_parts <= most_panel_parts; ++panel_parts) {
      Plan plan{loops, parts, panel_parts, parts * panel_parts > 1 ? workers : 1};
      plan.cost = estimate(plan);
      if (plan.cost < plan_.cost) plan_ = plan;
    }
  }
}

bool IntegerWinograd::prepare(const KernelShapes& shapes, size_t results_bytes,
                              gemm::ScratchLayout& scratch) {
  if (!multiply_) return false;
  output_ = shapes.outputs[0].shape;
  const double direct = 9.0 * static_cast<double>(count_tiles(1)) *
                        static_cast<double>(inputs_ * ceil_div(outputs_, kPanel));
  const int threads = gemm::workers_for(direct, shapes.threads);
  plan_ = {.cost = direct / threads};
  for (const int64_t tile : {2, 4}) consider(winograd_loops(isa_, tile), threads);
  const int64_t tile = plan_.loops.tile;
  if (tile == 0) return false;

  const int64_t tiles = ceil_div(count_tiles(tile), plan_.tile_parts);
  const int64_t matrices = count_matrices(plan_.loops);
  left_stride_ = matrix_stride<int16_t>(tiles * inputs_);
  right_stride_ = matrix_stride<int16_t>(slice_depth(plan_.loops, kLargestCode) * kPanel);
  product_stride_ = matrix_stride<int32_t>(tiles * kPanel);
  padding_ = scratch.add<uint8_t>(inputs_, workers());
  left_ = scratch.add<int16_t>(matrices * left_stride_, workers());
  right_ = scratch.add<int16_t>(matrices * right_stride_, workers());
  products_ = scratch.add<int32_t>(matrices * product_stride_, workers());
  sums_ = scratch.add<int32_t>(tiles * tile * tile * kStripColumns, workers());
  results_scratch_ = scratch.add<std::byte>(static_cast<int64_t>(results_bytes), workers());
  return true;
}

void IntegerWinograd::run(const KernelArgs& args, const IntegerResults& results) const {
  const PerColumn<int32_t> zero_points = right_codes(args).zero_points;
  int largest_zero = 0;
  for (int64_t i = 0; i < outputs_; ++i)
    largest_zero = std::max(largest_zero, std::abs(static_cast<int8_t>(value_at(zero_points, i))));
  const int64_t slices = ceil_div(inputs_, slice_depth(plan_.loops, kLargestCode + largest_zero));
  const int64_t depth = round_up(ceil_div(inputs_, slices), 4);

  const auto convolve = [&](int64_t block, int worker) {
    const Range tiles =
        part_of(count_tiles(plan_.loops.tile), plan_.tile_parts, block / plan_.panel_parts);
    const Range panels =
        part_of(ceil_div(outputs_, kPanel), plan_.panel_parts, block % plan_.panel_parts);
    const Job job{args, results, tiles, depth, args.scratch.host(), worker};
    transform_tiles(job);
    const int64_t end = std::min(panels.end * kPanel, outputs_);
    for (int64_t first = panels.begin * kPanel; first < end; first += kStripColumns) {
      const Range strip{first, std::min(first + kStripColumns, end)};
      for (int64_t done = 0; done < strip.size(); done += kPanel)
        multiply_panel(job, (first + done) / kPanel, sums_.in(job.scratch, worker) + done);
      store_strip(job, strip);
    }
  };
  gemm::for_each_tile(args.parallel, workers(), plan_.tile_parts * plan_.panel_parts, convolve);
}

void IntegerWinograd::transform_tiles(const Job& job) const {
  const Layout& input = job.args.shapes.inputs[0];
  const int64_t height = input.dim(1);
  const int64_t width = input.dim(2);
  const ByteRows image = left_codes(job.args);
  const uint8_t flip = image.is_signed ? 0x80 : 0;
  uint8_t* padding = padding_.in(job.scratch, job.worker);
  std::memset(padding, image.zero_point, inputs_);
  const int64_t tile = plan_.loops.tile;
  const int64_t lines = ceil_div(output_[1], tile);
  int16_t* row = left_.in(job.scratch, job.worker);
  const auto transform_line = [&](int64_t line, int64_t first, int64_t last) {
    const uint8_t* data = job.args.in<uint8_t>(0) + line / lines * height * width * inputs_;
    const int64_t top = line % lines * tile - job.args.shapes.dims[0];
    for (int64_t across = first; across < last; ++across, row += inputs_) {
      const int64_t left = across * tile - job.args.shapes.dims[1];
      const uint8_t* pixels[6 * 6];
      const uint8_t** pixel = pixels;
      for (int64_t y = top; y < top + tile + 2; ++y) {
        for (int64_t x = left; x < left + tile + 2; ++x) {
          const bool is_inside = y >= 0 && y < height && x >= 0 && x < width;
          *pixel++ = is_inside ? data + (y * width + x) * inputs_ : padding;
        }
      }
      plan_.loops.input(pixels, inputs_, flip, static_cast<uint8_t>(image.zero_point ^ flip),
                        {row, left_stride_});
    }
  };
  for_each_line(job.tiles.begin, job.tiles.end, ceil_div(output_[2], tile), transform_line);
}

void IntegerWinograd::multiply_panel(const Job& job, int64_t panel, int32_t* sums) const {
  const BytePanels weights = right_codes(job.args, panel * kPanel);
  int16_t zero_points[2 * kPanel] = {};
  for (int64_t i = 0; i < 2 * std::min(kPanel, outputs_ - panel * kPanel); ++i)
    zero_points[i] = static_cast<int16_t>(value_at(weights.zero_points, i / 2));
  const int64_t tap_bytes = inputs_ * kPanel;
  const int8_t* codes = weights.data + panel * 9 * tap_bytes;
  const int64_t matrices = count_matrices(plan_.loops);
  int16_t* right = right_.in(job.scratch, job.worker);
  int32_t* products = products_.in(job.scratch, job.worker);
  // The next panel arrives meanwhile, a share before each product.
  const int8_t* ahead = codes + 9 * tap_bytes;
  int64_t lines_left = (panel + 1) * kPanel < outputs_ ? 9 * tap_bytes / kLineBytes : 0;
  const int64_t share = ceil_div(lines_left, matrices * ceil_div(inputs_, job.slice_depth));

  for (int64_t start = 0; start < inputs_; start += job.slice_depth) {
    const int64_t depth = std::min(job.slice_depth, inputs_ - start);
    plan_.loops.weights({codes + start * kPanel, tap_bytes, depth, zero_points},
                        {right, right_stride_});
    for (int64_t matrix = 0; matrix < matrices; ++matrix) {
      for (int64_t i = 0; i < share && lines_left > 0; ++i, --lines_left, ahead += kLineBytes)
        __builtin_prefetch(ahead, 0, 2);
      multiply_({.left = left_.in(job.scratch, job.worker) + matrix * left_stride_ + start,
                 .left_stride = inputs_,
                 .rows = job.tiles.size(),
                 .depth = depth,
                 .panel = right + matrix * right_stride_,
                 .sums = products + matrix * product_stride_,
                 .sums_stride = kPanel});
    }
    plan_.loops.output({products, product_stride_}, job.tiles.size(), sums, start > 0);
  }
}

void IntegerWinograd::store_strip(const Job& job, Range columns) const {
  const int64_t tile = plan_.loops.tile;
  const int64_t height = output_[1];
  const int64_t width = output_[2];
  const int64_t lines = ceil_div(height, tile);
  const int64_t line_tiles = ceil_div(width, tile);
  const auto store_line = [&](int64_t line, int64_t first, int64_t last) {
    const int64_t top = line % lines * tile;
    for (int64_t y = 0; y < std::min(tile, height - top); ++y) {
      const int64_t index = y * job.tiles.size() + line * line_tiles + first - job.tiles.begin;
      const SumBlock sums{.data = sums_.in(job.scratch, job.worker) + index * tile * kStripColumns,
                          .row_stride = kStripColumns,
                          .rows = std::min(last * tile, width) - first * tile,
                          .columns = columns.size(),
                          .row = (line / lines * height + top + y) * width + first * tile,
                          .column = columns.begin};
      job.results.store(sums, results_scratch_.in(job.scratch, job.worker));
    }
  };
  for_each_line(job.tiles.begin, job.tiles.end, line_tiles, store_line);
}

}  // namespace oarlock::cpu
