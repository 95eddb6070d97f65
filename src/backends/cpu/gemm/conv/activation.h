// The activation between two stages of a kernel: a clamp in registers, or any other program of one
// input, in place. Immutable.
#pragma once

#include <optional>

#include "backends/cpu/gemm/conv/plane_kernels.h"
#include "backends/cpu/tile_program.h"

namespace oarlock::cpu::gemm {

class Activation {
 public:
  Activation(const ScalarProgram& program, Isa isa);

  Clamp clamp(const float* bias) const { return {bias, bounds_.lower, bounds_.upper}; }

  // What the clamp leaves to do.
  bool has_rest() const { return rest_.has_value(); }
  size_t scratch_bytes() const { return rest_ ? rest_->scratch_bytes() : 0; }
  void run_rest(float* data, int64_t rows, int64_t columns, int64_t row_stride,
                std::byte* scratch) const;

 private:
  Clamp bounds_;
  std::optional<TileProgram> rest_;
};

// Empty if the Finish, which may be null, does more than a Clamp can.
std::optional<Clamp> as_clamp(const Finish* finish);

}  // namespace oarlock::cpu::gemm
