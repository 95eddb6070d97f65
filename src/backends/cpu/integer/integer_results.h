// Where the sums of a prim::kIntegerMatMul or prim::kIntegerConv go, and what becomes of them on
// the way. After bind(), the const members may be called from several threads at once.
#pragma once

#include <optional>

#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/integer/byte_loops.h"

namespace oarlock::cpu {

class IntegerResults {
 public:
  IntegerResults(const KernelRequest& request, Isa isa);

  void prepare(const KernelShapes& shapes);
  // The epilogue's, for one worker.
  size_t scratch_bytes() const { return epilogue_ ? epilogue_->scratch_bytes() : 0; }
  // Takes the addresses of this run's operands.
  void bind(const KernelArgs& args);

  // For a product whose column 0 is that column of the output.
  ByteTarget target(int64_t column = 0) const;
  const gemm::Epilogue* epilogue() const { return epilogue_ ? &*epilogue_ : nullptr; }
  // For sums that no ByteProduct has made.
  void store(const SumBlock& sums, std::byte* scratch) const;

 private:
  const DType dtype_;
  const bool has_residual_;
  const ByteLoops loops_;
  std::optional<gemm::Epilogue> epilogue_;
  ByteTarget target_;
};

template <class T>
T value_at(PerColumn<T> values, int64_t column) {
  return values.data[values.varies ? column : 0];
}

// The type and zero point of the left operand or the image, without its data.
ByteRows left_codes(const KernelArgs& args);
// The right operand or the weights, whose column 0 is that column of the output.
BytePanels right_codes(const KernelArgs& args, int64_t column = 0);

}  // namespace oarlock::cpu
