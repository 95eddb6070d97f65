#include "backends/cpu/integer/byte_product.h"

#include <algorithm>

#include "backends/cpu/integer/byte_dot.h"
#include "program/primitives/quantized.h"

namespace oarlock::cpu {
namespace {

using gemm::kPanel;
using prim::kByteGroup;

// A block's packed rows stay in the second-level cache, and a slice of a panel in the first.
constexpr int64_t kMostRows = 128;
constexpr int64_t kMostDepth = 512;
constexpr int64_t kMostDepthOfFewRows = 8192;
// The columns whose sums wait for the next slice of the depth.
constexpr int64_t kMostWaitingColumns = 6 * kStripColumns;
constexpr int64_t kLineBytes = 64;

ByteTiles tiles_for(Isa isa) {
  return isa == Isa::kBaseline || has_byte_dot(isa) ? dot_tiles(isa) : widened_tiles(isa);
}

bool has_nonzero(PerColumn<int32_t> values, const gemm::Block& block) {
  if (!values.data || !values.varies) return values.data && *values.data != 0;
  int32_t any = 0;
  for (const int32_t value : std::span(values.data + block.column, block.columns)) any |= value;
  return any != 0;
}

// Tells a strip's last slice what finishing it will touch.
void name_results(const ByteTarget& target, int64_t row, int64_t column, int64_t columns,
                  ByteSlice& slice) {
  const auto part_of = [&](const auto* data, int64_t row_stride) {
    constexpr int64_t kSize = sizeof(*data);
    if (!data) return StripBytes{};
    return StripBytes{reinterpret_cast<uintptr_t>(data + row * row_stride + column),
                      row_stride * kSize, columns * kSize};
  };
  if (target.sums) {
    slice.results = part_of(target.sums, target.row_stride);
  } else if (target.codes) {
    slice.results = part_of(target.codes, target.row_stride);
    slice.addends = part_of(target.residual.data, target.row_stride);
  } else {
    const gemm::Target& floats = target.floats;
    slice.results = part_of(floats.data, floats.row_stride);
    if (!floats.finish) return;
    for (const gemm::Matrix& addend : floats.finish->addends) {
      if (addend.data && addend.row_stride != 0)
        slice.addends = part_of(addend.from(floats.row, floats.column).data, addend.row_stride);
    }
  }
}

}  // namespace

struct ByteProduct::Job {
  const ByteRows& a;
  const BytePanels& b;
  const ByteTarget& target;
  const gemm::Block& block;
  std::byte* scratch;
  const gemm::Epilogue* epilogue;
  std::byte* epilogue_scratch;
  uint8_t flip;        // Makes uint8 codes of a's bytes.
  uint8_t zero_point;  // As such a code.
  bool multiplies_zero_point;
  bool sums_rows;
};

ByteProduct::ByteProduct(Isa isa) : ByteProduct(isa, tiles_for(isa)) {}

ByteProduct::ByteProduct(Isa isa, const ByteTiles& tiles)
    : tiles_(tiles),
      packing_(byte_packing(isa)),
      loops_(byte_loops(isa)),
      kernels_(gemm::micro_kernels(isa)) {
  kernels_.tile_rows = tiles_.rows;
  kernels_.tile_columns = tiles_.columns;
}

void ByteProduct::prepare(const gemm::ProductSize& size, int threads) {
  // The partition counts the operations on floats that would take as long.
  gemm::ProductSize work = size;
  work.depth = ceil_div(size.depth * tiles_.element_bytes, kByteGroup);
  partition_ = gemm::Partition(work, kernels_, threads, kMostRows);

  const int64_t rows = partition_.block_rows();
  const int64_t most_depth = rows <= kFewByteRows ? kMostDepthOfFewRows : kMostDepth;
  depth_ = size.depth;
  const int64_t some_depth = std::max<int64_t>(depth_, 1);
  slice_depth_ = round_up(ceil_div(some_depth, ceil_div(some_depth, most_depth)),
                          kLineBytes / tiles_.element_bytes);
  row_bytes_ = slice_depth_ * tiles_.element_bytes;
  const int64_t waiting_columns = depth_ > slice_depth_ ? kMostWaitingColumns : kStripColumns;

  scratch_ = {};
  left_ = scratch_.add<std::byte>((rows + 1) * row_bytes_);
  row_sums_ = scratch_.add<int32_t>(rows);
  sums_ = scratch_.add<int32_t>((rows + 1) * waiting_columns);
  tile_scratch_ = scratch_.add<std::byte>(
      tiles_.scratch_bytes ? tiles_.scratch_bytes(rows, slice_depth_ / kByteGroup) : 0);
}

void ByteProduct::multiply(const ByteRows& a, const BytePanels& b, const ByteTarget& target,
                           const gemm::Block& block, std::byte* scratch,
                           const gemm::Epilogue* epilogue, std::byte* epilogue_scratch) const {
  const uint8_t flip = a.is_signed ? 0x80 : 0;
  const auto zero_point = static_cast<uint8_t>(a.zero_point ^ flip);
  const Job job{
      .a = a,
      .b = b,
      .target = target,
      .block = block,
      .scratch = scratch,
      .epilogue = epilogue,
      .epilogue_scratch = epilogue_scratch,
      .flip = flip,
      .zero_point = zero_point,
      .multiplies_zero_point = tiles_.neutral_code >= 0 && zero_point != tiles_.neutral_code,
      .sums_rows = has_nonzero(b.zero_points, block)};
  const int64_t step = depth_ > slice_depth_ ? kMostWaitingColumns : block.columns;
  for (int64_t done = 0; done < block.columns; done += step)
    multiply_columns(job, block.column + done, std::min(step, block.columns - done));
}

void ByteProduct::multiply_columns(const Job& job, int64_t first, int64_t count) const {
  const int64_t rows = job.block.rows;
  const int64_t strip_stride = depth_ > slice_depth_ ? (rows + 1) * kStripColumns : 0;
  ByteSlice slice{.left = left_.in(job.scratch),
                  .row_bytes = row_bytes_,
                  .rows = rows + (job.multiplies_zero_point ? 1 : 0),
                  .panel_stride = round_up(depth_, kByteGroup) * kPanel,
                  .scratch = tile_scratch_.in(job.scratch)};
  const auto right_at = [&](int64_t start, int64_t column) {
    return job.b.data + column / kPanel * slice.panel_stride + start * kPanel;
  };
  for (int64_t start = 0; start == 0 || start < depth_; start += slice_depth_) {
    const int64_t depth = std::min(slice_depth_, depth_ - start);
    pack_rows(job, start, depth);
    slice.groups = ceil_div(depth, kByteGroup);
    slice.accumulate = start > 0;
    slice.sums = sums_.in(job.scratch);
    for (int64_t column = first; column < first + count; column += kStripColumns) {
      const int64_t columns = std::min(kStripColumns, first + count - column);
      slice.right = right_at(start, column);
      slice.next_right = column + columns < first + count ? right_at(start, column + columns)
                         : start + depth < depth_         ? right_at(start + depth, first)
                                                          : right_at(0, first + count);
      slice.panels = ceil_div(columns, kPanel);
      const bool is_last = start + depth == depth_;
      if (is_last) name_results(job.target, job.block.row, column, columns, slice);
      tiles_.multiply(slice);
      if (is_last) finish_strip(job, slice.sums, column, columns);
      slice.sums += strip_stride;
    }
  }
}

void ByteProduct::pack_rows(const Job& job, int64_t start, int64_t count) const {
  const ByteRows& a = job.a;
  const int64_t rows = job.block.rows;
  const auto pack = [&](const ByteRuns& runs, int64_t row, int64_t at) {
    (tiles_.element_bytes == 1 ? packing_.to_bytes : packing_.to_words)(
        runs, tiles_.neutral_code < 0 ? job.zero_point : tiles_.neutral_code,
        left_.in(job.scratch) + row * row_bytes_ + at * tiles_.element_bytes, row_bytes_);
  };
  const auto zeros = [&](int64_t height, int64_t length) {
    return ByteRuns{.rows = height, .length = length, .zero_point = job.zero_point};
  };
  int32_t* row_sums = row_sums_.in(job.scratch);
  if (job.sums_rows && start == 0) std::fill_n(row_sums, rows, 0);
  for (int64_t done = 0; done < count;) {
    const int64_t skipped = (start + done) % a.length;
    ByteRuns runs = zeros(rows, std::min(a.length - skipped, count - done));
    runs.flip = job.flip;
    if (a.table) {
      runs.table = a.table + (start + done) / a.length * a.table_stride;
      runs.offset = a.offset + skipped;
    } else {
      runs.data = a.data + skipped;
      runs.row_stride = a.row_stride;
    }
    pack(runs, 0, done);
    if (job.sums_rows) packing_.add_up(runs, row_sums);
    done += runs.length;
  }
  const int64_t filled = round_up(count, kByteGroup);
  if (filled > count) pack(zeros(rows, filled - count), 0, count);
  if (job.multiplies_zero_point) pack(zeros(1, filled), rows, 0);
}

void ByteProduct::finish_strip(const Job& job, int32_t* sums, int64_t column,
                               int64_t columns) const {
  const int64_t rows = job.block.rows;
  const SumBlock strip{.data = sums,
                       .row_stride = kStripColumns,
                       .rows = rows,
                       .columns = columns,
                       .row = job.block.row,
                       .column = column,
                       .excess = job.multiplies_zero_point ? sums + rows * kStripColumns : nullptr};
  if (job.sums_rows)
    loops_.subtract_zero_points(strip, row_sums_.in(job.scratch), job.b.zero_points);
  loops_.finish(strip, job.target);
  if (!job.epilogue) return;
  job.epilogue->run_rest(job.target.floats.from(strip.row, column), rows, columns,
                         job.epilogue_scratch);
}

}  // namespace oarlock::cpu
