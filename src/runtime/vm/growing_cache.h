// One execution's state for a cache of a GrowthPlan: where its next, longer tensor goes.
#pragma once

#include "runtime/device/allocator.h"
#include "runtime/device/kernel.h"
#include "runtime/vm/growth_plan.h"

namespace oarlock {

class GrowingCache {
 public:
  explicit GrowingCache(const GrowthPlan::Cache& plan) : plan_(plan) {}

  int32_t step() const { return plan_.step; }
  bool is_wanted(const std::vector<bool>& resident) const;

  // Gives `present`, which is dense, its strides and its buffer: that of `past` if it can be
  // extended, and otherwise one with up to twice the room. Null if it is to stay a plain tensor.
  Ref<Buffer> place(const Layout& past, const BufferSlice& past_slice, Layout& present,
                    Allocator& allocator);
  void leave_plain() {
    kept_bytes_ = 0;
    pitch_ = 0;
  }
  // For a reshape of `present`.
  void spread(int32_t tensor, Layout& layout) const;

  // How much of each line is there already.
  size_t kept_bytes() const { return kept_bytes_; }
  // Takes that off the operands of the concatenation.
  void drop_kept(Layout& past, Layout& present) const;

 private:
  const GrowthPlan::Cache& plan_;
  bool can_grow_ = true;  // Until the allocator has shown otherwise.
  size_t kept_bytes_ = 0;
  int64_t pitch_ = 0;
};

}  // namespace oarlock
