// Tensors that grow along one axis without being copied, as a decoder's keys and values do.
//
// Such a tensor is a row of lines, one for each index of the axes before that one. Each line is
// dense, and has a gap after it. A longer tensor shares the buffer, and takes a part of each gap.
// Nothing that a tensor covers is ever written again, so the shorter ones stay right.
#pragma once

#include <atomic>

#include "core/tensor.h"

namespace oarlock {

// What an allocator hands out if its device can concatenate into an output with gaps.
class GrowableBuffer : public Buffer {
 public:
  // Null for any other buffer.
  static GrowableBuffer* of(Buffer& buffer) { return dynamic_cast<GrowableBuffer*>(&buffer); }

  // For its only owner: it is to hold lines that start `pitch` bytes apart, and are `bytes` long.
  void start_lines(int64_t pitch, int64_t bytes) {
    pitch_ = pitch;
    claimed_.store(bytes, std::memory_order_relaxed);
  }
  // 0 unless it holds lines.
  int64_t pitch() const { return pitch_; }

  // Claims the gaps up to lines of `bytes`. That succeeds if there is room, and if `past`, at the
  // start of the buffer, is the longest tensor that it has held. Thread-safe.
  bool try_to_extend(const Layout& past, int axis, int64_t bytes);

 protected:
  using Buffer::Buffer;
  // Before it is used again.
  void forget_lines() { pitch_ = 0; }

 private:
  int64_t pitch_ = 0;
  std::atomic<int64_t> claimed_{0};
};

// Whether it lies in a buffer that holds lines.
bool has_room_to_grow(const Tensor& tensor);

int64_t line_bytes(const Layout& layout, int axis);

// Sets the strides for lines that are `pitch` bytes apart.
void spread_lines(Layout& layout, int axis, int64_t pitch);

// From the first element to the end of the last, for a layout with no negative stride.
size_t span_bytes(const Layout& layout);

}  // namespace oarlock
