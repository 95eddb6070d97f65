// The passes for networks whose activations have 8 bits, in the order in which they run. Each takes
// time linear in the size of the module.
#pragma once

#include "compiler/ir/ir.h"

namespace oarlock::passes {

// Makes one integer convolution of a quantised one with constant weights, its padding, scaling and
// activation, the quantising after it and a residual sum, on the CPU. Images must be channels-last.
void fuse_integer_convs(ir::Module& module);

// A part of that. Moves a QuantizeLinear ahead of views, concatenations, lookups, padding and max
// pools, and cancels it against an equal DequantizeLinear.
void quantize_early(ir::Module& module);

// Makes a table of a long part of a Map from one 8-bit tensor to another, on the CPU.
void tabulate_byte_maps(ir::Module& module);

}  // namespace oarlock::passes
