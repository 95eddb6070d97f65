// Winograd's algorithm for 3 x 3 convolutions of 8-bit images, with exact sums. Processors that
// lack a dot product of bytes multiply 16-bit words anyway, and those have room for the transforms.
// The weights stay as they are packed, and are transformed in cache, a panel at a time.
#pragma once

#include "backends/cpu/gemm/scratch.h"
#include "backends/cpu/integer/byte_tiles.h"
#include "backends/cpu/integer/conv/winograd_loops.h"
#include "backends/cpu/integer/integer_results.h"
#include "backends/cpu/window_axes.h"

namespace oarlock::cpu {

class IntegerWinograd {
 public:
  IntegerWinograd(const Attributes& attributes, Isa isa);

  // Whether it suits this convolution, and is quicker than the plain product. Only then does it
  // reserve scratch, and may it be run.
  bool prepare(const KernelShapes& shapes, size_t results_bytes, gemm::ScratchLayout& scratch);
  int workers() const { return plan_.workers; }
  void run(const KernelArgs& args, const IntegerResults& results) const;

 private:
  // A block is a part of the tiles, in the order of the image, and a part of the panels.
  struct Plan {
    WinogradLoops loops;
    int64_t tile_parts = 1;
    int64_t panel_parts = 1;
    int workers = 1;
    double cost = 0;
  };
  struct Job;

  int64_t count_tiles(int64_t tile) const;
  // How many input channels to sum before transforming back, if no weight is larger than that.
  int64_t slice_depth(const WinogradLoops& loops, int64_t largest_weight) const;
  double estimate(const Plan& plan) const;
  void consider(const WinogradLoops& loops, int workers);

  void transform_tiles(const Job& job) const;
  void multiply_panel(const Job& job, int64_t panel, int32_t* sums) const;
  void store_strip(const Job& job, Range columns) const;

  const Isa isa_;
  const int64_t inputs_;
  const int64_t outputs_;
  WordLoop multiply_ = nullptr;  // Null if the algorithm does not apply.

  Shape output_;
  Plan plan_;
  // From one matrix to the next.
  int64_t left_stride_ = 0;
  int64_t right_stride_ = 0;
  int64_t product_stride_ = 0;
  gemm::ScratchPart<uint8_t> padding_;
  gemm::ScratchPart<int16_t> left_;
  gemm::ScratchPart<int16_t> right_;
  gemm::ScratchPart<int32_t> products_;
  gemm::ScratchPart<int32_t> sums_;
  gemm::ScratchPart<std::byte> results_scratch_;
};

}  // namespace oarlock::cpu
