// What the view primitives do to a layout.
#pragma once

#include "core/layout.h"
#include "program/primitive.h"

namespace oarlock {

// A view operation with its attributes read. Applying it does not allocate. Immutable.
class ViewRule {
 public:
  explicit ViewRule(const Operation& op);

  // Given the input's layout and the output's shape, sets the output's strides. Returns how many
  // bytes its first element lies after the input's. A reshape's input must be dense.
  int64_t apply(const Layout& input, std::span<const int64_t> dims, Layout& output) const;

 private:
  const Primitive* primitive_;
  Shape axes_;  // A transpose's permutation, or a slice's steps.
};

}  // namespace oarlock
