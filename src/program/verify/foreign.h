// Establishes, for a program that did not come from the compiler, all that the compiler would have.
#pragma once

#include "program/program.h"

namespace oarlock {

// Throws a model error unless running the program is safe, whatever its inputs are. A condition on
// sizes that a shape rule needs and the program does not check is added to it. Thread-safe.
void verify_foreign(Program& program);

}  // namespace oarlock
