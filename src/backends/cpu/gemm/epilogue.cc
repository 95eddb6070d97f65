#include "backends/cpu/gemm/epilogue.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/gemm/gemm_kernel.h"
#include "base/math.h"

namespace oarlock::cpu::gemm {
namespace {

constexpr int32_t kNone = -1;

// The instruction that uses `value`, if it is used exactly once.
int32_t only_user(const ScalarProgram& program, int32_t value) {
  int32_t user = kNone;
  for (int32_t index = value + 1; index < std::ssize(program.code); ++index) {
    const ScalarInstruction& instruction = program.code[index];
    for (int i = 0; i < arity_of(instruction.op); ++i) {
      if (instruction.operands[i] != value) continue;
      if (user != kNone) return kNone;
      user = index;
    }
  }
  return user;
}

bool reads_product(const ScalarInstruction& instruction) {
  return instruction.op == ScalarOp::kInput && instruction.immediate == 0;
}

// What is left to do once input 0 holds `value`.
ScalarProgram rest_after(ScalarProgram program, int32_t value) {
  const auto last = static_cast<int32_t>(program.code.size()) - 1;
  program.code[value] = {ScalarOp::kInput, DType::kFloat32};
  program.finish(last);
  return program;
}

}  // namespace

Epilogue::Epilogue(const KernelRequest& request, Isa isa, size_t first_extra)
    : first_extra_(first_extra), extras_(request.inputs.size() - first_extra) {
  if (request.op.attributes.has("epilogue")) {
    split(request.op.attributes.program("epilogue"), isa);
  } else {
    rests_.emplace_back();
  }
}

// Follows the product through the program for as long as a Finish can do the same.
void Epilogue::split(const ScalarProgram& program, Isa isa) {
  const auto& code = program.code;
  if (std::ranges::count_if(code, reads_product) != 1) {
    rests_.push_back(std::make_unique<TileProgram>(program, isa));
    return;
  }
  auto value = static_cast<int32_t>(std::ranges::find_if(code, reads_product) - code.begin());
  while (true) {
    const ScalarProgram rest = rest_after(program, value);
    rests_.push_back(value + 1 == std::ssize(code) ? nullptr
                                                   : std::make_unique<TileProgram>(rest, isa));
    last_rest_ = gelu_from_table(rest, isa);
    const int32_t user = only_user(program, value);
    if (user == kNone || arity_of(code[user].op) != 2) return;
    const ScalarOp op = code[user].op;
    const ScalarInstruction& other = code[code[user].operands[code[user].operands[0] == value]];
    Step step{};
    if (op == ScalarOp::kAdd && other.op == ScalarOp::kInput) {
      step = {steps_.empty() ? Stage::kFirstAddend : Stage::kSecondAddend, other.immediate - 1};
    } else if (other.op == ScalarOp::kConstant && !std::isnan(other.constant_value()) &&
               (op == ScalarOp::kMul || op == ScalarOp::kMax || op == ScalarOp::kMin)) {
      step.stage = op == ScalarOp::kMul   ? Stage::kScale
                   : op == ScalarOp::kMax ? Stage::kLower
                                          : Stage::kUpper;
      step.constant = static_cast<float>(other.constant_value());
    } else {
      return;
    }
    if (!steps_.empty() && step.stage <= steps_.back().stage) return;
    steps_.push_back(step);
    value = user;
  }
}

void Epilogue::prepare(const KernelShapes& shapes) {
  const Layout& output = shapes.outputs[0];
  const int rank = output.rank();
  shape_ = output.shape;
  columns_ = shape_.back();
  const int64_t rows = output.count(0, rank - 1);
  run_rows_ = rows;
  for (size_t i = 0; i < extras_.size(); ++i) {
    const Layout& layout = shapes.inputs[first_extra_ + i];
    Extra& extra = extras_[i];
    extra.strides.clear();
    for (int axis = -rank; axis < 0; ++axis) {
      extra.strides.push_back(broadcast_stride(layout, axis));
    }
    int64_t run = 1;
    extra.row_stride = 0;
    for (int axis = rank - 2; axis >= 0; --axis) {
      if (shape_[axis] == 1) continue;
      if (run == 1) extra.row_stride = extra.strides[axis];
      if (extra.strides[axis] != run * extra.row_stride) break;
      run *= shape_[axis];
    }
    extra.evenly_spaced = run == rows;
    run_rows_ = std::min(run_rows_, run);
  }

  finish_ = {};
  for (fused_ = 0; fused_ < steps_.size(); ++fused_) {
    const Step& step = steps_[fused_];
    if (step.stage == Stage::kScale) {
      finish_.has_scale = true;
      finish_.scale = step.constant;
    } else if (step.stage == Stage::kLower) {
      finish_.has_lower = true;
      finish_.lower = step.constant;
    } else if (step.stage == Stage::kUpper) {
      finish_.has_upper = true;
      finish_.upper = step.constant;
    } else if (const Extra& extra = extras_[step.extra];
               !extra.evenly_spaced || (extra.strides.back() != 1 && columns_ != 1)) {
      break;
    }
  }
  rest_ = rests_[fused_].get();
}

void Epilogue::bind(const KernelArgs& args) {
  output_ = args.out<float>();
  for (size_t i = 0; i < extras_.size(); ++i) extras_[i].data = args.in<float>(first_extra_ + i);
  for (const Step& step : std::span(steps_).first(fused_)) {
    if (step.stage != Stage::kFirstAddend && step.stage != Stage::kSecondAddend) continue;
    const Extra& extra = extras_[step.extra];
    finish_.addends[step.stage == Stage::kSecondAddend] = {extra.data, extra.row_stride};
  }
}

int64_t Epilogue::offset_of(const Extra& extra, int64_t row) const {
  if (extra.evenly_spaced) return row * extra.row_stride;
  int64_t offset = 0;
  for (size_t axis = shape_.size() - 1; axis-- > 0; row /= shape_[axis]) {
    offset += row % shape_[axis] * extra.strides[axis];
  }
  return offset;
}

void Epilogue::run_rest(const Target& block, int64_t rows, int64_t columns,
                        std::byte* scratch) const {
  if (!rest_) return;
  if (last_rest_ && fused_ == steps_.size())
    return last_rest_(block.data, rows, columns, block.row_stride);
  // In scratch, because there may be any number of them.
  const std::span operands(reinterpret_cast<TileOperand*>(scratch), extras_.size() + 1);
  for (int64_t done = 0; done < rows;) {
    const int64_t row = block.row + done;
    const int64_t count = std::min(rows - done, run_rows_ - row % run_rows_);
    float* data = block.data + done * block.row_stride;
    operands[0] = {data, block.row_stride, 1};
    for (size_t i = 0; i < extras_.size(); ++i) {
      const Extra& extra = extras_[i];
      const float* first = extra.data + offset_of(extra, row) + block.column * extra.strides.back();
      operands[i + 1] = {first, extra.row_stride, extra.strides.back()};
    }
    rest_->run(count, columns, operands, data, block.row_stride, scratch + operand_bytes());
    done += count;
  }
}

size_t Epilogue::operand_bytes() const {
  return round_up((extras_.size() + 1) * sizeof(TileOperand), kBufferAlignment);
}

}  // namespace oarlock::cpu::gemm
