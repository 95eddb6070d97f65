// Lays a kernel's scratch memory out in prepare(), for run() to find its parts in.
#pragma once

#include "base/math.h"
#include "core/buffer.h"

namespace oarlock::cpu::gemm {

template <class T>
struct ScratchPart {
  size_t offset = 0;
  size_t worker_stride = 0;

  T* in(std::byte* scratch, int worker = 0) const {
    return reinterpret_cast<T*>(scratch + offset + worker * worker_stride);
  }
};

class ScratchLayout {
 public:
  // Room for `count` elements, for each of `workers`.
  template <class T>
  ScratchPart<T> add(int64_t count, int workers = 1) {
    const ScratchPart<T> part{bytes_,
                              static_cast<size_t>(round_up(count * sizeof(T), kBufferAlignment))};
    bytes_ += part.worker_stride * workers;
    return part;
  }

  size_t bytes() const { return bytes_; }

 private:
  size_t bytes_ = 0;
};

}  // namespace oarlock::cpu::gemm
