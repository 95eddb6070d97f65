#include "backends/cpu/tile_program.h"

#include <algorithm>

#include "backends/cpu/form_selection.h"
#include "base/math.h"

namespace oarlock::cpu {
namespace {

// A step's operands and result together stay well inside the smallest L1 cache, 32 KiB.
constexpr int64_t kTileBytes = 4096;
// A tile that is gathered by transposing needs rows enough to use up the cache lines that it reads.
constexpr int64_t kGatheredRows = 16;
constexpr int64_t kShortRow = 15;

bool reads_in_place(const TileOperand& operand) {
  return operand.column_stride == 0 || operand.column_stride == 1;
}

// Whether each row starts where the one before it would go on.
bool is_one_run(const TileOperand& operand, int64_t columns) {
  return operand.row_stride == columns * operand.column_stride;
}

// A square is exact as a product, and Pow is the dearest of the loops.
ScalarProgram with_squares_as_products(ScalarProgram program) {
  for (ScalarInstruction& instruction : program.code) {
    if (instruction.op != ScalarOp::kPow) continue;
    const auto [base, exponent, unused] = instruction.operands;
    if (program.code[exponent].op == ScalarOp::kConstant &&
        program.code[exponent].constant_value() == 2) {
      instruction = {ScalarOp::kMul, instruction.dtype, {base, base, 0}, 0};
    }
  }
  return program;
}

double cost_of(ScalarOp op, bool vectorised) {
  const bool transcendental = op >= ScalarOp::kExp || op == ScalarOp::kPow;
  if (vectorised) return transcendental ? 0.3 : 0.08;
  return transcendental ? 10 : 1;
}

}  // namespace

TileProgram::TileProgram(const ScalarProgram& original, Isa isa) {
  const ScalarProgram program = with_squares_as_products(original);
  std::vector<Source> sources;
  for (const ScalarInstruction& instruction : program.code) {
    const size_t bytes = size_of(instruction.dtype);
    Source source{kIsConstant, instruction.immediate, static_cast<int64_t>(bytes),
                  copy_loop(bytes, isa)};
    if (instruction.op == ScalarOp::kInput) {
      source.value = static_cast<int32_t>(instruction.immediate);
      inputs_.resize(std::max<size_t>(inputs_.size(), source.value + 1));
      inputs_[source.value] = {source.bytes, source.copy};
    }
    widest_bytes_ = std::max(widest_bytes_, source.bytes);
    sources.push_back(source);
  }
  result_bytes_ = sources.back().bytes;

  for (const SelectedForm& form : select_forms(program, map_forms(isa))) {
    const ScalarInstruction& instruction = program.code[form.result];
    Step step{form.loop, {}, form.operand_count};
    for (int i = 0; i < form.operand_count; ++i) step.sources[i] = sources[form.operands[i]];
    if (!form.loop) {
      const DType operand = program.code[form.operands[form.operand_count - 1]].dtype;
      step.scalar_loop = reference::scalar_loop(instruction.op, operand, instruction.dtype);
    }
    element_cost_ += cost_of(instruction.op, form.loop != nullptr);
    sources[form.result].value = static_cast<int32_t>(inputs_.size() + steps_.size());
    steps_.push_back(step);
  }
  if (steps_.empty()) {
    steps_.push_back({nullptr, {}, 1, {sources.back()}});
    element_cost_ = cost_of(ScalarOp::kInput, true);
  }
  assign_scratch();
}

// Scratch holds the table of values, then tiles. A result's tile is reused after its last reader.
void TileProgram::assign_scratch() {
  tile_elements_ = kTileBytes / widest_bytes_;
  const size_t value_count = inputs_.size() + steps_.size();
  scratch_bytes_ = round_up(static_cast<int64_t>(value_count * sizeof(TileOperand)), 64);
  const auto new_tile = [&] { return (scratch_bytes_ += kTileBytes) - kTileBytes; };

  std::vector<int> readers(value_count);
  for (const Step& step : steps_) {
    for (const Source& source : std::span(step.sources).first(step.source_count)) {
      if (source.value != kIsConstant) ++readers[source.value];
    }
  }
  std::vector<size_t> free_tiles;
  for (Step& step : std::span(steps_).first(steps_.size() - 1)) {
    if (free_tiles.empty()) free_tiles.push_back(new_tile());
    step.offset = free_tiles.back();
    free_tiles.pop_back();
    for (const Source& source : std::span(step.sources).first(step.source_count)) {
      const int64_t producer = source.value - std::ssize(inputs_);
      if (producer >= 0 && --readers[source.value] == 0)
        free_tiles.push_back(steps_[producer].offset);
    }
  }
  for (Input& input : inputs_) input.offset = new_tile();
  if (std::ranges::any_of(steps_,
                          [](const Step& step) { return step.scalar_loop.function != nullptr; })) {
    expansion_offset_ = scratch_bytes_;
    scratch_bytes_ += 3 * kTileBytes;
  }
}

void TileProgram::run(int64_t rows, int64_t columns, std::span<const TileOperand> inputs,
                      void* output, int64_t output_row_stride, void* scratch) const {
  if (rows == 0 || columns == 0) return;
  auto* const tiles = static_cast<std::byte*>(scratch);
  auto* const values = static_cast<TileOperand*>(scratch);
  const size_t input_count = inputs_.size();
  bool in_place = true;
  bool one_run = output_row_stride == columns;
  for (size_t i = 0; i < input_count; ++i) {
    values[i] = inputs[i];
    in_place &= reads_in_place(inputs[i]);
    one_run &= is_one_run(inputs[i], columns);
  }
  const bool needs_no_tile = steps_.size() == 1 && !steps_[0].scalar_loop.function;
  // Short rows would be all tails. They run as one if a row that is broadcast to them is repeated
  // to fill a tile, which pays where the tile serves several times.
  const bool repeats = !one_run && columns <= kShortRow && rows * columns > 2 * tile_elements_ &&
                       output_row_stride == columns &&
                       std::all_of(values, values + input_count, [&](const TileOperand& value) {
                         return value.row_stride == 0 || is_one_run(value, columns);
                       });
  if (in_place && !repeats && (needs_no_tile || rows * columns <= tile_elements_)) {
    return run_tile(rows, columns, values, output, output_row_stride, tiles);
  }

  if (one_run) {
    columns *= rows;
    rows = 1;
  }
  const int64_t width =
      std::min(columns, in_place || rows == 1 ? tile_elements_ : tile_elements_ / kGatheredRows);
  const int64_t height = tile_elements_ / width;
  for (int64_t row = 0; row < rows; row += height) {
    const int64_t tile_rows = std::min(height, rows - row);
    for (int64_t column = 0; column < columns; column += width) {
      const int64_t tile_columns = std::min(width, columns - column);
      for (size_t i = 0; i < input_count; ++i) {
        const Input& input = inputs_[i];
        TileOperand value = inputs[i];
        value.data = static_cast<const std::byte*>(value.data) +
                     (row * value.row_stride + column * value.column_stride) * input.bytes;
        if (repeats && !is_one_run(value, columns) && input.gather) {
          if (row == 0) input.gather(tile_rows, columns, value, tiles + input.offset, columns);
          value = {tiles + input.offset, columns, 1};
        } else if (!reads_in_place(value) && input.gather) {
          const bool one_row = value.row_stride == 0;
          input.gather(one_row ? 1 : tile_rows, tile_columns, value, tiles + input.offset,
                       tile_columns);
          value = {tiles + input.offset, one_row ? 0 : tile_columns, 1};
        }
        values[i] = value;
      }
      run_tile(tile_rows, tile_columns, values,
               static_cast<std::byte*>(output) + (row * output_row_stride + column) * result_bytes_,
               output_row_stride, tiles);
    }
  }
}

void TileProgram::run_tile(int64_t rows, int64_t columns, TileOperand* values, void* output,
                           int64_t output_row_stride, std::byte* scratch) const {
  TileOperand* result = values + inputs_.size();
  for (const Step& step : steps_) {
    TileOperand operands[kMaxLoopOperands];
    int64_t row_strides = 0;
    int64_t column_strides = 0;
    bool one_run = true;
    for (int i = 0; i < step.source_count; ++i) {
      const Source& source = step.sources[i];
      if (source.value == kIsConstant) {
        operands[i] = {&source.constant, 0, 0};
        continue;
      }
      // Field by field: a wider load would stall on the stores that have just made the value.
      const TileOperand& value = values[source.value];
      const int64_t row_stride = operands[i].row_stride = value.row_stride;
      const int64_t column_stride = operands[i].column_stride = value.column_stride;
      operands[i].data = value.data;
      row_strides |= row_stride;
      column_strides |= column_stride;
      one_run &= row_stride == columns * column_stride;
    }

    int64_t step_rows = rows;
    int64_t step_columns = columns;
    void* target = output;
    int64_t target_stride = output_row_stride;
    if (&step != &steps_.back()) {
      if (row_strides == 0) step_rows = 1;
      if (column_strides == 0) step_columns = 1;
      target = scratch + step.offset;
      target_stride = step_columns;
      *result++ = {target, row_strides == 0 ? 0 : target_stride, column_strides};
    }
    if (one_run && target_stride == step_columns) {
      target_stride = step_columns *= step_rows;
      step_rows = 1;
    }

    if (step.vector_loop) {
      step.vector_loop(step_rows, step_columns, operands, target, target_stride);
    } else if (step.scalar_loop.function) {
      run_scalar_step(step, step_rows, step_columns, operands, target, target_stride, scratch);
    } else if (operands[0].data != target) {
      step.sources[0].copy(step_rows, step_columns, operands[0], target, target_stride);
    }
  }
}

void TileProgram::run_scalar_step(const Step& step, int64_t rows, int64_t columns,
                                  const TileOperand* operands, void* output,
                                  int64_t output_row_stride, std::byte* scratch) const {
  const void* arrays[3];
  for (int i = 0; i < step.source_count; ++i) {
    const TileOperand& operand = operands[i];
    arrays[i] = operand.data;
    if ((columns > 1 && operand.column_stride != 1) ||
        (rows > 1 && operand.row_stride != columns)) {
      std::byte* const dense = scratch + expansion_offset_ + i * kTileBytes;
      step.sources[i].copy(rows, columns, operand, dense, columns);
      arrays[i] = dense;
    }
  }
  if (output_row_stride == columns) return step.scalar_loop(arrays, output, rows * columns);
  for (int64_t row = 0; row < rows; ++row) {
    step.scalar_loop(
        arrays, static_cast<std::byte*>(output) + row * output_row_stride * result_bytes_, columns);
    for (int i = 0; i < step.source_count; ++i) {
      arrays[i] = static_cast<const std::byte*>(arrays[i]) + columns * step.sources[i].bytes;
    }
  }
}

}  // namespace oarlock::cpu
