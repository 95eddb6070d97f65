// Runs a scalar program over matrices: the engine of Map and of the epilogues of products.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "backends/cpu/simd/copy_loops.h"
#include "backends/cpu/simd/map_loops.h"
#include "backends/reference/scalar_loops.h"

namespace oarlock::cpu {

// The program becomes a few steps, each a precompiled loop, that take turns on tiles small enough
// to stay in L1. Operands are read in place, what is the same along an axis is computed once, and
// the last step writes the output. Immutable: threads may share it, each with its own scratch.
class TileProgram {
 public:
  TileProgram(const ScalarProgram& program, Isa isa);

  // A multiple of 64, whatever the size of the matrices.
  size_t scratch_bytes() const { return scratch_bytes_; }
  // Roughly what one element takes, in nanoseconds.
  double element_cost() const { return element_cost_; }

  // Sets output[r * output_row_stride + c] for a matrix of any size. inputs[i] is the program's
  // input i. The output may be input 0 itself, if their types and strides are the same; it overlaps
  // nothing else. `scratch` is aligned to 8 bytes, and best to 64. Does not allocate.
  void run(int64_t rows, int64_t columns, std::span<const TileOperand> inputs, void* output,
           int64_t output_row_stride, void* scratch) const;

 private:
  static constexpr int32_t kIsConstant = -1;

  struct Input {
    int64_t bytes = 0;  // Of an element; 0 if the program does not use it.
    CopyLoop gather = nullptr;
    size_t offset = 0;  // Of the tile in scratch that it is gathered into, if it must be.
  };
  struct Source {
    int32_t value = kIsConstant;  // The inputs are numbered first, then the steps.
    uint64_t constant = 0;
    int64_t bytes = 0;
    CopyLoop copy = nullptr;
  };
  // With neither loop, it copies its one source.
  struct Step {
    MapLoop vector_loop = nullptr;
    reference::ScalarLoop scalar_loop;
    int source_count = 0;
    std::array<Source, kMaxLoopOperands> sources;
    size_t offset = 0;  // Of its result in scratch.
  };

  void assign_scratch();
  void run_tile(int64_t rows, int64_t columns, TileOperand* values, void* output,
                int64_t output_row_stride, std::byte* scratch) const;
  void run_scalar_step(const Step& step, int64_t rows, int64_t columns, const TileOperand* operands,
                       void* output, int64_t output_row_stride, std::byte* scratch) const;

  std::vector<Input> inputs_;
  std::vector<Step> steps_;
  int64_t result_bytes_ = 0;
  int64_t widest_bytes_ = 0;
  int64_t tile_elements_ = 0;
  size_t expansion_offset_ = 0;  // Three tiles, for the operands of a scalar loop.
  size_t scratch_bytes_ = 0;
  double element_cost_ = 0;
};

}  // namespace oarlock::cpu
