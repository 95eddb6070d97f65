// Copies a tensor with any strides into a dense one, or into a part of one.
#pragma once

#include "backends/gpu/kernels/launcher.h"

namespace oarlock::gpu {

class Copier {
 public:
  Copier(Builder& builder, DType dtype);

  // For plan() on a tensor of this shape, or on a part of one.
  void reserve_for(const Layout& layout);
  // The source is not empty, and `target_strides` are those of a dense tensor.
  void plan(const Layout& source, const Shape& target_strides);
  void launch(const KernelArgs& args, const BufferSlice& source, const BufferSlice& target);

  bool transposes() const { return transposes_; }

 private:
  int64_t tile_;
  Launcher elements_;
  Launcher tiles_;
  bool transposes_ = false;
};

}  // namespace oarlock::gpu
