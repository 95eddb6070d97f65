// What matrix products and convolutions share: the host's side of code/product*.cl.
#pragma once

#include <array>

#include "backends/gpu/kernels/launcher.h"
#include "backends/gpu/kernels/scalar_printer.h"

namespace oarlock::gpu {

// A thread keeps this many sums a side in registers.
constexpr int64_t kSpan = 4;

// Between a right operand's columns, its panels of 16 columns, its rows, and its groups of 4 rows.
using WeightStrides = std::array<int64_t, 4>;

WeightStrides plain_strides(int64_t row_stride, int64_t column_stride);
WeightStrides panel_strides(int64_t depth);

// `matrices` products of [rows, depth] by [depth, columns], cut into tiles, and along the depth too
// if that is what it takes to fill the device.
struct Tiling {
  Tiling(const Capabilities& capabilities, int64_t matrices, int64_t rows, int64_t columns,
         int64_t depth);

  Launcher& start(Launcher& launcher) const;

  int64_t row_tiles, column_tiles, parts, part_depth, groups;
};

// The result of a product, with its epilogue. The operands are inputs 0 and 1, and the extras
// follow.
class ProductResult {
 public:
  ProductResult(const KernelRequest& request, Builder& builder);

  // Completes a source that has declared its two operands. launch() gives it its buffers.
  Source complete(Source source) const;
  // Adds the argument `Result`.
  void add_to(Launcher& launcher, const KernelShapes& shapes) const;
  void launch(Launcher& launcher, const KernelArgs& args, bool writes_partials = false) const;

  // Prepares finish() for `parts` partial results in the scratch memory, and gives their size.
  size_t plan_finish(const KernelShapes& shapes, int64_t parts);
  void finish(const KernelArgs& args);

  bool has_epilogue() const { return has_epilogue_; }

 private:
  Source with_epilogue(Source source) const;
  void launch(Launcher& launcher, const KernelArgs& args, Buffers buffers) const;

  DType dtype_;
  size_t extras_;
  bool has_epilogue_;
  bool may_fail_;
  PrintedProgram epilogue_;
  Launcher finish_;
};

}  // namespace oarlock::gpu
