// The epilogue of a MatMul or Conv, whose output is seen as a matrix with the last axis as columns.
//
// Its first steps are done in registers, as a Finish, and the rest by a TileProgram while the block
// is still in cache. After bind(), the const members may be called from several threads at once.
#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/gemm/gelu_table.h"
#include "backends/cpu/gemm/operands.h"
#include "backends/cpu/tile_program.h"
#include "runtime/device/kernel.h"

namespace oarlock::cpu::gemm {

class Epilogue {
 public:
  Epilogue(const KernelRequest& request, Isa isa, size_t first_extra = 2);

  void prepare(const KernelShapes& shapes);
  // Takes the addresses of this run's output and extras.
  void bind(const KernelArgs& args);

  // The whole output, with the steps that are done in registers.
  Target target() const { return {output_, columns_, false, fused_ > 0 ? &finish_ : nullptr}; }

  bool has_rest() const { return rest_ != nullptr; }
  // For one worker.
  size_t scratch_bytes() const { return rest_ ? operand_bytes() + rest_->scratch_bytes() : 0; }
  // Applies the other steps, if any, to a block that was stored through a part of target().
  void run_rest(const Target& block, int64_t rows, int64_t columns, std::byte* scratch) const;

 private:
  // In the order in which a Finish applies them.
  enum class Stage { kFirstAddend, kScale, kSecondAddend, kLower, kUpper };

  struct Step {
    Stage stage;
    size_t extra = 0;
    float constant = 0;
  };

  struct Extra {
    Shape strides;               // Broadcast to the output's axes.
    int64_t row_stride = 0;      // Within a run of `run_rows_` rows.
    bool evenly_spaced = false;  // Whether that stride holds for all rows.
    const float* data = nullptr;
  };

  void split(const ScalarProgram& program, Isa isa);
  int64_t offset_of(const Extra& extra, int64_t row) const;
  size_t operand_bytes() const;

  std::vector<Step> steps_;
  // Element i is what remains after i steps; null if nothing does.
  std::vector<std::unique_ptr<TileProgram>> rests_;
  InPlaceLoop last_rest_ = nullptr;  // If any, a quicker form of the last of them.
  size_t first_extra_;
  std::vector<Extra> extras_;

  Shape shape_;
  int64_t columns_ = 0;
  int64_t run_rows_ = 0;
  size_t fused_ = 0;
  const TileProgram* rest_ = nullptr;
  Finish finish_;
  float* output_ = nullptr;
};

}  // namespace oarlock::cpu::gemm
