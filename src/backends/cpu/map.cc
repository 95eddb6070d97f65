#include "backends/cpu/kernels.h"
#include "backends/cpu/loop_nest.h"
#include "backends/cpu/tile_program.h"
#include "base/math.h"

namespace oarlock::cpu {
namespace {

// Runs a program on one element, as the counters and conditions of loops need: a call for each
// instruction, with every address worked out beforehand.
class ElementProgram {
 public:
  explicit ElementProgram(const ScalarProgram& program) : values_(program.code.size()) {
    for (size_t index = 0; index < program.code.size(); ++index) {
      const ScalarInstruction& instruction = program.code[index];
      values_[index] = instruction.immediate;
      const int arity = arity_of(instruction.op);
      if (arity == 0) continue;
      const DType type = program.code[instruction.operands[arity - 1]].dtype;
      Step step{
          reference::scalar_loop(instruction.op, type, instruction.dtype), {}, &values_[index]};
      for (int i = 0; i < arity; ++i) {
        const ScalarInstruction& operand = program.code[instruction.operands[i]];
        step.operands[i] = &values_[instruction.operands[i]];
        if (operand.op == ScalarOp::kInput) reads_.push_back({steps_.size(), i, operand.immediate});
      }
      steps_.push_back(step);
    }
  }

  // The program's last instruction is an operation.
  void run(const KernelArgs& args) {
    for (const Read& read : reads_) steps_[read.step].operands[read.operand] = args.in(read.input);
    steps_.back().result = args.out();
    for (const Step& step : steps_) step.loop(step.operands, step.result, 1);
  }

 private:
  struct Step {
    reference::ScalarLoop loop;
    const void* operands[3];
    void* result;
  };
  struct Read {
    size_t step;
    int operand;
    size_t input;
  };

  std::vector<uint64_t> values_;
  std::vector<Step> steps_;
  std::vector<Read> reads_;
};

class MapKernel final : public CpuKernel {
 public:
  MapKernel(const KernelRequest& request, const ScalarProgram& program, Isa isa)
      : CpuKernel("map"),
        element_program_(program),
        tile_program_(program, isa),
        computes_(arity_of(program.code.back().op) > 0) {
    bytes_.push_back(static_cast<int64_t>(size_of(request.outputs[0])));
    for (const DType type : request.inputs) bytes_.push_back(static_cast<int64_t>(size_of(type)));
    for (const ScalarInstruction& instruction : program.code)
      operations_ += arity_of(instruction.op) > 0 ? 1 : 0;
    const size_t tables = bytes_.size() * (sizeof(TileOperand) + sizeof(int64_t));
    worker_bytes_ = tile_program_.scratch_bytes() + round_up(static_cast<int64_t>(tables), 64);
  }

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& output = shapes.outputs[0];
    const auto count = static_cast<double>(output.count());
    one_element_ = count == 1 && computes_;
    if (one_element_) return {0, operations_};
    nest_.plan(output.shape, output.strides, shapes.inputs);
    split_ = WorkSplit(nest_.units(), count * tile_program_.element_cost(), shapes.threads);
    return split_.plan(count * operations_, worker_bytes_);
  }

  void run(const KernelArgs& args) override {
    if (one_element_) return element_program_.run(args);
    run_tiles(args);
  }

 private:
  [[gnu::noinline]] void run_tiles(const KernelArgs& args) const {
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int worker) {
      std::byte* const scratch = args.scratch.host() + worker * worker_bytes_;
      const std::span inputs(
          reinterpret_cast<TileOperand*>(scratch + tile_program_.scratch_bytes()),
          args.inputs.size());
      auto* const offsets = reinterpret_cast<int64_t*>(inputs.data() + inputs.size());
      nest_.for_each_piece(begin, end, offsets, [&](const LoopNest::Piece& piece) {
        for (size_t i = 1; i <= inputs.size(); ++i) {
          inputs[i - 1] = {args.in(i - 1) + offsets[i] * bytes_[i], nest_.row_stride(i),
                           nest_.column_stride(i)};
        }
        tile_program_.run(piece.rows, piece.columns, inputs, args.out() + offsets[0] * bytes_[0],
                          nest_.row_stride(0), scratch);
      });
    });
  }

  bool one_element_ = false;
  ElementProgram element_program_;
  TileProgram tile_program_;
  bool computes_;
  Shape bytes_;  // Of an element of the output, then of each input.
  double operations_ = 0;
  size_t worker_bytes_ = 0;
  LoopNest nest_;
  WorkSplit split_;
};

}  // namespace

std::unique_ptr<Kernel> create_map(const KernelRequest& request, Isa isa) {
  return std::make_unique<MapKernel>(request, request.op.attributes.program("program"), isa);
}

}  // namespace oarlock::cpu
