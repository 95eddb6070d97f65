// The operators that the application supplies, for the whole process. Thread-safe.
#pragma once

#include <optional>
#include <string_view>

#include "program/custom_call.h"
#include "runtime/vm/custom_calls.h"

namespace oarlock {

struct Program;

struct CustomOperator {
  CustomInference infer;  // May be empty.
  CustomKernelFactory create;
};

// It takes the place of any operator of that name, a built-in one too. std::nullopt unregisters.
// Sessions that are open keep what they have.
void register_operator(std::string_view domain, std::string_view name,
                       std::optional<CustomOperator> definition);

// For compiling a model.
CustomInferences registered_inferences();

// Adds the operators that the program uses to `functions`, and gives what compiling its deferred
// functions needs of them. One that is not registered is a model error.
CustomInferences bind_custom_operators(const Program& program, FunctionRegistry& functions);

}  // namespace oarlock
