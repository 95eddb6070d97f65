// From the IR to bytecode.
#pragma once

#include "compiler/ir/ir.h"
#include "program/program.h"

namespace oarlock::codegen {

// Fills in the program's code, constants and tables. Every view in the module must be dense or used
// only where strides are taken, as passes::materialize_views() leaves it.
void generate(const ir::Module& module, Program& program);

// A function that passes its arguments to a graph that is compiled for them.
Function generate_deferred_call(std::shared_ptr<const SourceGraph> graph, Program& program);

}  // namespace oarlock::codegen
