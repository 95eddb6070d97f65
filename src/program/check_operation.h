// Establishes what a kernel trusts, for an operation that did not come from the compiler.
// Whatever is wrong is a model error. Thread-safe.
#pragma once

#include "core/layout.h"
#include "program/primitive.h"

namespace oarlock {

// The types of the outputs. Conditions that depend on symbols are appended to `checks`.
std::vector<Type> apply_shape_rule(const Operation& op, std::span<const Type* const> inputs,
                                   std::span<const Dim> dims, std::vector<ShapeCheck>& checks);

// Whether the kernel of `op` can take that input with any strides.
bool takes_strided_input(const Operation& op, size_t input);

// For one step with concrete sizes: it is no view, its shape rule holds and gives these outputs,
// and whatever must be dense is. That each layout stays inside its buffer, and that outputs overlap
// nothing, is for the caller to check. It allocates, so call it only when the shapes change.
void check_operation(const Operation& op, std::span<const Layout> inputs,
                     std::span<const Layout> outputs, std::span<const int64_t> dims);

}  // namespace oarlock
