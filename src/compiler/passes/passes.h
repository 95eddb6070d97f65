// The passes over the IR, in the order in which they first run. Each takes time linear in the size
// of the module.
#pragma once

#include "compiler/ir/ir.h"
#include "compiler/passes/placement.h"
#include "program/program.h"

namespace oarlock::passes {

// Everything between import and code generation. Without `optimize`, only dead code elimination and
// materialize_views(), which are not optional; and for several devices, place() and
// fold_constants().
PlacementLog run_pipeline(ir::Module& module, bool optimize);

// Removes nodes whose outputs and symbols nothing needs.
void eliminate_dead_code(ir::Module& module);

// Lets operators on half precision hand each other float32. A cast in the model still rounds.
void widen_half_precision(ir::Module& module);

// Makes one integer product of a quantised one with constant weights, the scaling after it, and the
// quantising after that, on the CPU.
void fuse_integer_products(ir::Module& module);

// Leaves the widening of quantised and half-precision weights to the products and lookups that read
// them.
void keep_weights_narrow(ir::Module& module);

// Moves reshapes ahead of the transposes and slices that they follow, so that those stay views.
void simplify_views(ir::Module& module);

void eliminate_common_subexpressions(ir::Module& module);

// Finds layer and RMS norms, GELU and SiLU where they are spelled out.
void recognize_functions(ir::Module& module);

// Makes one Map of a rotary embedding that swaps the halves of each head.
void recognize_rotations(ir::Module& module);

void recognize_attention(ir::Module& module);

// Moves transposes later until they meet and cancel, so that images stay channels-last from one
// convolution to the next.
void choose_layouts(ir::Module& module);

// Leaves the padding of an image with zeros to the convolution that reads it.
void fold_padding(ir::Module& module);

// Folds a constant scale and shift for each channel, such as a batch norm, into the weights and
// bias of the convolution or product before it, or into the factors of a group norm.
void fold_channel_scales(ir::Module& module);

// Moves single constants into scalar programs, and turns small powers into products.
void simplify_maps(ir::Module& module);

// Moves elementwise work into the product or convolution that it follows.
void fuse_epilogues(ir::Module& module);

// Merges elementwise nodes.
void fuse_maps(ir::Module& module);

// Rearranges constant weights as the CPU's kernels want them, on the targets that ask for it.
void pack_weights(ir::Module& module);

// Joins a convolution with narrow groups and the pointwise ones around it, once they are packed.
void fuse_separable_convs(ir::Module& module);

// Makes one product of those that share their left side and their epilogue, once they are packed.
void merge_sibling_products(ir::Module& module);

// Leaves a concatenation, a slice or elementwise work to the packed pointwise convolution that
// alone reads it.
void assemble_conv_inputs(ir::Module& module);

// Moves all that depends on constants alone into `prepare`. Only placement and materialize_views()
// may follow.
void fold_constants(ir::Module& module);

// Inserts a copy wherever a strided view meets something that needs a dense tensor.
void materialize_views(ir::Module& module);

}  // namespace oarlock::passes
