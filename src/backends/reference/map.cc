// Scalar programs, run an instruction at a time over blocks of elements.
#include <algorithm>
#include <cstring>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"
#include "backends/reference/scalar_loops.h"

namespace oarlock::reference {
namespace {

constexpr int64_t kBlock = 1024;

struct Operand {
  const Layout* layout;
  const std::byte* data;
};

// Reads elements [first, first + count) of an operand that is broadcast to `result`.
void read_block(const Operand& operand, const Layout& result, int64_t first, int64_t count,
                std::byte* target) {
  const Layout& layout = *operand.layout;
  const size_t width = size_of(layout.dtype);
  if (layout.count() == result.count()) {
    std::memcpy(target, operand.data + first * width, count * width);
    return;
  }
  Shape index(result.rank());
  for (int axis = result.rank(); axis-- > 0; first /= result.shape[axis]) {
    index[axis] = first % result.shape[axis];
  }
  const int64_t step = layout.rank() > 0 && layout.dim(-1) != 1 ? 1 : 0;
  visit_width(layout.dtype, [&]<class T>(T) {
    while (count > 0) {
      const std::byte* row = operand.data + broadcast_offset(layout, index) * sizeof(T);
      const int64_t run = std::min(count, result.dim(-1) - index.back());
      for (int64_t i = 0; i < run; ++i, target += sizeof(T)) {
        std::memcpy(target, row + i * step * sizeof(T), sizeof(T));
      }
      count -= run;
      index.back() += run - 1;
      next_index(index, result.shape);
    }
  });
}

void run_program(const ScalarProgram& program, std::span<const Operand> operands,
                 const KernelArgs& args) {
  const Layout& result = args.shapes.outputs[0];
  const int64_t block = std::min(kBlock, result.count());
  const size_t stride = block * sizeof(uint64_t);
  std::vector<std::byte> registers(program.code.size() * stride);
  const auto values_of = [&](size_t instruction) { return &registers[instruction * stride]; };

  for (int64_t first = 0; first < result.count(); first += block) {
    args.parallel.check_stop();
    const int64_t count = std::min(block, result.count() - first);
    for (size_t at = 0; at < program.code.size(); ++at) {
      const auto& [op, dtype, sources, immediate] = program.code[at];
      if (op == ScalarOp::kInput) {
        read_block(operands[immediate], result, first, count, values_of(at));
      } else if (op != ScalarOp::kConstant) {
        const void* arrays[3] = {};
        for (int i = 0; i < arity_of(op); ++i) arrays[i] = values_of(sources[i]);
        const DType last = program.code[sources[arity_of(op) - 1]].dtype;
        scalar_loop(op, last, dtype)(arrays, values_of(at), count);
      } else if (first == 0) {
        const size_t width = size_of(dtype);
        for (int64_t i = 0; i < count; ++i)
          std::memcpy(values_of(at) + i * width, &immediate, width);
      }
    }
    const size_t width = size_of(result.dtype);
    std::memcpy(args.out() + first * width, values_of(program.code.size() - 1), count * width);
  }
}

void add_inputs(const KernelArgs& args, size_t first, std::vector<Operand>& operands) {
  for (size_t i = first; i < args.inputs.size(); ++i) {
    operands.push_back({&args.shapes.inputs[i], args.in(i)});
  }
}

}  // namespace

void run_map(const Operation& op, const KernelArgs& args) {
  std::vector<Operand> operands;
  add_inputs(args, 0, operands);
  run_program(op.attributes.program("program"), operands, args);
}

void apply_epilogue(const Operation& op, const KernelArgs& args, size_t first_extra) {
  if (!op.attributes.has("epilogue")) return;
  std::vector<Operand> operands{{&args.shapes.outputs[0], args.out()}};
  add_inputs(args, first_extra, operands);
  run_program(op.attributes.program("epilogue"), operands, args);
}

}  // namespace oarlock::reference
