// What the tests of MatMul, Conv and Attention share.
#pragma once

#include "program/primitives/window.h"
#include "tests/backends/suite/subject.h"

namespace oarlock::test {

// Gives the operation one of kEpilogues epilogues, and appends its extras. Number 0 is none.
// With less than full effort, two of them stand in for the rest.
constexpr int kEpilogues = 11;
void add_epilogue(int number, const Shape& output, Random& random, Operation& op,
                  std::vector<Tensor>& inputs);

struct Conv {
  Shape input;
  int64_t outputs;
  Ints kernel, strides, dilations, pads;
  int64_t groups = 1;

  Shape output() const {
    Shape shape = input;
    for (size_t i = 0; i < kernel.size(); ++i) {
      const int64_t padded = input[i + 1] + pads[i] + pads[i + kernel.size()];
      shape[i + 1] = (padded - (kernel[i] - 1) * dilations[i] - 1) / strides[i] + 1;
    }
    shape.back() = outputs;
    return shape;
  }

  Operation operation(const std::string& form) const {
    return {&prim::kConv,
            {{"kernel", kernel},
             {"strides", strides},
             {"dilations", dilations},
             {"groups", groups},
             {"channels", outputs},
             {"weights", form}}};
  }
};

// Random weights [..., panels, rows, 16] whose columns beyond `columns` are zero.
Tensor random_panels(Random& random, Shape leading, int64_t rows, int64_t columns);

// The same elements, stored with the last two axes swapped.
Tensor column_major(const Tensor& tensor);

}  // namespace oarlock::test
