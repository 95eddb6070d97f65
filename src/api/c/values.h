// Between the C interface's views and handles, and the engine's values.
#pragma once

#include <vector>

#include "api/c/boundary.h"

namespace oarlock::c {

// Over host memory, which it does not keep alive.
Tensor borrow(const oarlock_tensor& view);

// What the handle holds now, fit for kernels. Null is None.
Value value_of(const oarlock_value* handle);

// Null for None.
oarlock_value* new_handle(Value value);
oarlock_value* new_strings(std::vector<std::string> strings);

// Throws unless write() can put the tensor there.
void check_target(const Tensor& tensor, const oarlock_tensor& target);
void write(const Tensor& tensor, const oarlock_tensor& target);

}  // namespace oarlock::c
