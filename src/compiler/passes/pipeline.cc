#include "compiler/passes/passes.h"

namespace oarlock::passes {

void run_pipeline(ir::Module& module, const Target&, bool) {
  eliminate_dead_code(module);
  materialize_views(module);
  ir::verify(module);
}

}  // namespace oarlock::passes
