// Bounds on models that several parts enforce. No real model comes near one. docs/limits.md lists
// them, with the others.
#pragma once

#include <cstddef>

#include "base/error.h"

namespace oarlock::limits {

// It bounds what each reference to a tensor costs.
constexpr size_t kHighestRank = 256;
// Of subgraphs and function calls together. It bounds the stack.
constexpr int kDeepestNesting = 100;
// With those of subgraphs, and of functions for each call.
constexpr size_t kMostNodes = size_t{1} << 20;

inline void check_rank(size_t rank) {
  if (rank > kHighestRank)
    fail(ErrorKind::kModel, "a tensor has {} axes, but the limit is {}", rank, kHighestRank);
}

}  // namespace oarlock::limits
