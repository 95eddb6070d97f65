// The parts of verify_foreign() that look inside a region. Its indices have been found in range.
#pragma once

#include "program/program.h"

namespace oarlock::verifier {

// Each tensor is written once, on its step's device, and the chains order every two steps that
// touch the same memory.
void check_memory(const Region& region, const Program& program);

// Every kernel gets the types, sizes and strides that it trusts. `holds_size[s]` says that slot s
// is only ever given the size of an axis.
void establish_shapes(Region& region, const Program& program, const std::vector<bool>& holds_size);

}  // namespace oarlock::verifier
