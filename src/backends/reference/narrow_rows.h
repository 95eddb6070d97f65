// The kernel of prim::kNarrowRows. It allocates nothing, and is quick enough for the CPU too.
#pragma once

#include "backends/reference/kernels.h"

namespace oarlock::reference {

KernelFunction run_narrow_rows;

}  // namespace oarlock::reference
