// Questions about the form of a Dim.
#pragma once

#include "program/dim_expr.h"

namespace oarlock {

// The one atom that `dim` is, if it is one.
inline const DimAtom* as_atom(const Dim& dim) {
  if (dim.is_constant()) return nullptr;
  const std::vector<DimTerm>& terms = dim.polynomial()->terms;
  const bool single =
      terms.size() == 1 && terms[0].coefficient == 1 && terms[0].factors.size() == 1;
  return single ? terms[0].factors[0].get() : nullptr;
}

inline size_t term_count(const Dim& dim) {
  if (dim.is_constant()) return dim.constant() == 0 ? 0 : 1;
  return dim.polynomial()->terms.size();
}

}  // namespace oarlock
