// Plain loops over dense arrays, for every scalar operation on every type that it accepts. No value
// has undefined behaviour. Thread-safe, and nothing here allocates.
#pragma once

#include <cstddef>

#include "program/scalar_program.h"

namespace oarlock::reference {

struct ScalarLoop {
  using Function = void (*)(const void* const* operands, void* result, size_t count,
                            const ScalarLoop& loop);

  Function function = nullptr;
  DType from = DType::kUnknown;
  DType to = DType::kUnknown;

  // The result may be the very array of an operand whose elements are as wide as its own.
  // Integer division by zero is an input error.
  void operator()(const void* const* operands, void* result, size_t count) const {
    function(operands, result, count, *this);
  }
};

// For any operation but kInput and kConstant. `operand` is the type of the last operand.
ScalarLoop scalar_loop(ScalarOp op, DType operand, DType result);

// For kCast, or with `saturate` kSaturatingCast. The two types may be the same.
ScalarLoop cast_loop(DType from, DType to, bool saturate = false);

}  // namespace oarlock::reference
