// Looking at elementwise nodes as the single operations that the importer makes of them.
#pragma once

#include <optional>

#include "compiler/passes/rewriter.h"

namespace oarlock::passes {

// An operand of a scalar operation.
struct Term {
  Val value = nullptr;  // Null for a constant inside the program.
  double immediate = 0;

  // Its number, if it is a single constant. A constant that is looked at is thereby baked in.
  std::optional<double> number(ir::Module& module) const;
  bool is(ir::Module& module, double expected) const { return number(module) == expected; }
};

struct ScalarCall {
  ScalarOp op;
  std::array<Term, 3> terms;

  const Term& operator[](size_t index) const { return terms[index]; }
};

// The operation, if the value is the result of a Map that does exactly one.
std::optional<ScalarCall> as_scalar_call(Val value);
std::optional<ScalarCall> as_scalar_call(Val value, ScalarOp op);

// For a commutative operation on two values: calls `accept(a, b)` both ways round, and gives the
// first result that is not null.
Val match_either_way(Val value, ScalarOp op, FunctionRef<Val(Val, Val)> accept);

// x and c, if the value is x * c or x / (1 / c) for a single constant, and has the shape of x.
std::optional<std::pair<Val, double>> as_scaled(ir::Module& module, Val value);

// Whether `value`, broadcast against `whole`, varies along `axis` alone and has that axis's size.
bool is_vector_along(Val value, Val whole, int axis);

}  // namespace oarlock::passes
