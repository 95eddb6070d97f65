// The passes over the IR. Each takes time linear in the size of the module.
#pragma once

#include "compiler/ir/ir.h"
#include "program/program.h"

namespace oarlock::passes {

// Everything between import and code generation. Without `optimize`, only what is not optional.
void run_pipeline(ir::Module& module, const Target& target, bool optimize);

// Removes nodes whose outputs and symbols nothing needs.
void eliminate_dead_code(ir::Module& module);

// Inserts a copy wherever a strided view meets something that needs a dense tensor.
void materialize_views(ir::Module& module);

}  // namespace oarlock::passes
