#include "runtime/vm/growing_cache.h"

#include <algorithm>
#include <bit>

#include "base/math.h"
#include "core/growth.h"

namespace oarlock {
namespace {

constexpr uint64_t kLeastCapacity = 16;

}  // namespace

bool GrowingCache::is_wanted(const std::vector<bool>& resident) const {
  return can_grow_ && std::ranges::any_of(plan_.results, [&](size_t result) {
           return result < resident.size() && resident[result];
         });
}

Ref<Buffer> GrowingCache::place(const Layout& past, const BufferSlice& past_slice, Layout& present,
                                Allocator& allocator) {
  const int axis = plan_.axis;
  if (present.count() == 0) return {};
  const int64_t bytes = line_bytes(present, axis);
  GrowableBuffer* shared = GrowableBuffer::of(*past_slice.buffer);
  if (shared && past_slice.offset == 0 && shared->try_to_extend(past, axis, bytes)) {
    kept_bytes_ = line_bytes(past, axis);
    spread_lines(present, axis, pitch_ = shared->pitch());
    return Ref<Buffer>(shared);
  }
  const int64_t length = present.dim(axis);
  const uint64_t capacity =
      std::max(std::bit_ceil(static_cast<uint64_t>(length) + 1), kLeastCapacity);
  const int64_t pitch = saturating_mul(bytes / length, static_cast<int64_t>(capacity));
  Ref<Buffer> buffer = allocator.allocate(saturating_mul(present.count(0, axis), pitch));
  GrowableBuffer* fresh = GrowableBuffer::of(*buffer);
  can_grow_ = fresh != nullptr;
  if (!fresh) return {};
  fresh->start_lines(pitch, bytes);
  spread_lines(present, axis, pitch_ = pitch);
  return buffer;
}

void GrowingCache::spread(int32_t tensor, Layout& layout) const {
  for (const GrowthPlan::Reshaped& reshaped : plan_.reshapes) {
    if (pitch_ > 0 && reshaped.tensor == tensor) spread_lines(layout, reshaped.axis, pitch_);
  }
}

void GrowingCache::drop_kept(Layout& past, Layout& present) const {
  present.shape[plan_.axis] -= std::exchange(past.shape[plan_.axis], 0);
}

}  // namespace oarlock
