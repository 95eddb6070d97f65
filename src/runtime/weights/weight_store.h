// The prepared weights of a program: its globals. One thread stores them; then any may read.
#pragma once

#include <span>
#include <vector>

#include "program/program.h"
#include "runtime/device/device.h"

namespace oarlock {

class WeightStore {
 public:
  WeightStore(std::span<const Global> globals, std::span<const std::shared_ptr<Device>> devices);

  // Keeps a copy of a host tensor, so the model's file may change or go once the session is open.
  // The copies lie together in one block, which the system can back with huge pages.
  void store(int32_t index, const Tensor& tensor, Parallel& parallel);
  // Keeps an aligned host tensor that never changes where it is, unless it is wanted on a device.
  void adopt(int32_t index, const Tensor& tensor);

  // Shares the globals of another store of the same program, except those that are to be stored.
  void inherit(const WeightStore& earlier, std::span<const int32_t> stale);

  const Tensor& operator[](int32_t index) const { return tensors_[index]; }
  size_t bytes() const;

 private:
  std::vector<Tensor> tensors_;
  std::vector<MemorySpace*> spaces_;
  std::vector<std::shared_ptr<const Ref<Buffer>>> uploads_;
  size_t block_bytes_ = 0;  // 0: each copy has a buffer of its own.
  Ref<Buffer> block_;       // Made when the first copy is.
};

// A constant as kernels need it: aligned, and not in a file.
Tensor load_constant(const Tensor& constant, Allocator& allocator, Parallel& parallel);

}  // namespace oarlock
