#include "compiler/passes/integer_convs.h"
#include "compiler/passes/passes.h"

namespace oarlock::passes {

PlacementLog run_pipeline(ir::Module& module, bool optimize) {
  PlacementLog log;
  eliminate_dead_code(module);
  // From here on the copies keep every pattern within one device.
  if (module.spans_devices()) place(module, log);
  if (optimize) {
    widen_half_precision(module);
    fuse_integer_products(module);
    keep_weights_narrow(module);
    simplify_views(module);
    eliminate_common_subexpressions(module);
    recognize_functions(module);
    recognize_attention(module);
    recognize_rotations(module);
    choose_layouts(module);
    fold_padding(module);
    eliminate_common_subexpressions(module);
    fuse_integer_convs(module);
    fold_channel_scales(module);
    simplify_maps(module);
    // First one operation at a time, so that each product keeps its own bias; then again for what
    // uses a result twice, and so has to be one Map first.
    fuse_epilogues(module);
    fuse_maps(module);
    fuse_epilogues(module);
    tabulate_byte_maps(module);
    pack_weights(module);
    fuse_separable_convs(module);
    assemble_conv_inputs(module);
    simplify_views(module);
    eliminate_common_subexpressions(module);
    merge_sibling_products(module);
  }
  if (optimize || module.spans_devices()) {
    fold_constants(module);
    eliminate_dead_code(module);
  }
  // Again, for what was too large to fold and what the passes have added.
  if (module.spans_devices()) place(module, log);
  materialize_views(module);
  ir::verify(module);
  return log;
}

}  // namespace oarlock::passes
