// An input of attention, [B, H, rows, columns], broadcast.
#pragma once

#include "backends/cpu/gemm/gemm_kernel.h"

namespace oarlock::cpu::gemm {

struct Heads {
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  Matrix first;

  Heads() = default;
  explicit Heads(const Layout& layout)
      : batch_stride(broadcast_stride(layout, -4)),
        head_stride(broadcast_stride(layout, -3)),
        first{nullptr, broadcast_stride(layout, -2), broadcast_stride(layout, -1)} {
    if (layout.count() == 0) *this = {};
  }

  Matrix at(int64_t batch, int64_t head) const {
    return {first.data + batch * batch_stride + head * head_stride, first.row_stride,
            first.column_stride};
  }
};

}  // namespace oarlock::cpu::gemm
