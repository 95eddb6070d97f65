// Where a function's caches can grow in place (core/growth.h), found by reading its bytecode.
//
// A cache is a concatenation that starts with a parameter of varying length, or a slice of one, and
// that the function returns. Tensors with gaps are let only into registers all of whose readers
// take any strides. So the compiler need not know of them, and a program cannot misuse them.
#pragma once

#include "program/program.h"

namespace oarlock {

struct GrowthPlan {
  // A reshape of a cache that keeps its lines, which start at `axis` of the result.
  struct Reshaped {
    int32_t tensor;
    int axis;
  };
  struct Cache {
    int32_t step;
    int axis;
    Indices results;  // Of the function. It gets room to grow if one of them is resident.
    std::vector<Reshaped> reshapes;
  };
  struct InRegion {
    Indices gapped_inputs;  // Tensors that come in registers, and may have gaps.
    std::vector<Cache> caches;
  };

  // For a verified function, called from outside.
  explicit GrowthPlan(const Function& function);

  std::vector<bool> parameter_takes_gaps;
  std::vector<InRegion> regions;
};

}  // namespace oarlock
