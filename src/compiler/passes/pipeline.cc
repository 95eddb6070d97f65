#include "compiler/passes/passes.h"

namespace oarlock::passes {

void run_pipeline(ir::Module& module, const Target& target, bool optimize) {
  eliminate_dead_code(module);
  if (optimize) {
    widen_half_precision(module);
    simplify_views(module);
    eliminate_common_subexpressions(module);
    recognize_functions(module);
    recognize_attention(module);
    choose_layouts(module);
    fold_padding(module);
    eliminate_common_subexpressions(module);
    fold_channel_scales(module);
    simplify_maps(module);
    // First one operation at a time, so that each product keeps its own bias; then again for what
    // uses a result twice, and so has to be one Map first.
    fuse_epilogues(module);
    fuse_maps(module);
    fuse_epilogues(module);
    if (target.packs_weights) pack_weights(module);
    simplify_views(module);
    eliminate_common_subexpressions(module);
    fold_constants(module);
    eliminate_dead_code(module);
  }
  materialize_views(module);
  ir::verify(module);
}

}  // namespace oarlock::passes
