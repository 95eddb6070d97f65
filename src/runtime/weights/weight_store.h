// The prepared weights of a program: its globals. One thread stores them; then any may read.
#pragma once

#include <span>
#include <vector>

#include "core/tensor.h"
#include "runtime/device/allocator.h"

namespace oarlock {

// It owns copies of everything, so the model's file may change or go once the session is open. The
// tensors lie together in one block, which the system can back with huge pages.
class WeightStore {
 public:
  explicit WeightStore(std::span<const Layout> layouts);

  void store(int32_t index, const Tensor& tensor);
  const Tensor& operator[](int32_t index) const { return tensors_[index]; }
  size_t bytes() const;

 private:
  std::vector<Tensor> tensors_;
};

// A constant as kernels need it: aligned, and not in a file.
Tensor load_constant(const Tensor& constant, Allocator& allocator);

}  // namespace oarlock
