// Primitives that the VM carries out itself. They take values of any Type, and each ends a region.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// (condition: one bool); two blocks without parameters. Gives the results of the one that runs.
extern const Primitive kIf;

// (trip limit: one int64, condition: one bool, carried...); one block
// (trip number, carried...) -> (condition, carried..., rows...). Gives the last carried values,
// then each row stacked along a new first axis.
extern const Primitive kLoop;

// (x: integers). Reads the elements back to the host, as the symbols that the node defines.
extern const Primitive kReadDims;

// (arguments...); function: a name in the registry. Gives its one result.
extern const Primitive kCall;

// (arguments...); graph: the index of a source graph that is compiled when they are known.
extern const Primitive kDeferred;

// (); message. Raises a model error: a branch that is invalid, but may never be taken.
extern const Primitive kFail;

}  // namespace oarlock::prim
