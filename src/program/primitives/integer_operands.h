// What the shape rules of the 8-bit products and convolutions share. Each check fails with a model
// error.
#pragma once

#include "program/primitives/integer.h"

namespace oarlock::prim {

void check_operand(ShapeContext& c, int input, DType dtype, int least_rank, int most_rank,
                   std::string_view what);

// That the attributes with these names are codes of `dtype`, and the bounds are in order.
void check_rounding(const Attributes& attributes, DType dtype, std::string_view zero_point,
                    std::string_view lower, std::string_view upper);

// Checks the type of the left operand, the inputs after the right one that a kIntegerMatMul with
// this result has, and their attributes. Gives the number of the next input.
int check_integer_operands(ShapeContext& c, const Type& result);

}  // namespace oarlock::prim
