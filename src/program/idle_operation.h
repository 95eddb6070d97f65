// Which operations are skipped for empty tensors, so that kernels need not handle those.
#pragma once

#include <algorithm>
#include <span>

#include "core/layout.h"
#include "program/primitives/movement.h"

namespace oarlock {

// A gather of empty rows writes nothing, but still has its indices to check.
inline bool is_idle(const Operation& op, std::span<const Layout> inputs,
                    std::span<const Layout> outputs) {
  const auto is_empty = [](const Layout& layout) { return layout.count() == 0; };
  return std::ranges::all_of(outputs, is_empty) && (!op.is(prim::kGather) || is_empty(inputs[1]));
}

}  // namespace oarlock
