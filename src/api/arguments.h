// Checks what a caller feeds against a program's signature.
#pragma once

#include <span>
#include <vector>

#include "program/program.h"

namespace oarlock {

// Throws an input error that says what was expected. Gives the function that is valid for them.
const Function& check_inputs(const Program& program, std::span<const Value> inputs);

// The inputs as the VM takes them: dense and aligned. If any has to be copied, they are all put in
// `storage`.
std::span<const Value> normalize_inputs(std::span<const Value> inputs, std::vector<Value>& storage);

}  // namespace oarlock
