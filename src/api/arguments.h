// Checks what a caller feeds against a program's signature.
#pragma once

#include <span>
#include <vector>

#include "core/memory_space.h"
#include "program/program.h"

namespace oarlock {

// Throws an input error that says what was expected. Gives the function that is valid for them.
const Function& check_inputs(const Program& program, std::span<const Value> inputs);

// The inputs as the VM takes them: dense, aligned, and on the host or in one of `spaces`. A cache
// keeps its gaps where `takes_gaps`, by position, says that it may. If any has to be copied, they
// are all put in `storage`.
std::span<const Value> normalize_inputs(std::span<const Value> inputs,
                                        std::span<MemorySpace* const> spaces,
                                        const std::vector<bool>& takes_gaps,
                                        std::vector<Value>& storage);

}  // namespace oarlock
