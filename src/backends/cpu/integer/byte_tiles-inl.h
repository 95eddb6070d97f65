// What the two kinds of 8-bit tile share. Included once for each target.
#if defined(OARLOCK_INTEGER_BYTE_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_INTEGER_BYTE_TILES_INL_H
#undef OARLOCK_INTEGER_BYTE_TILES_INL_H
#else
#define OARLOCK_INTEGER_BYTE_TILES_INL_H
#endif

#include "backends/cpu/integer/byte_dot-inl.h"
#include "backends/cpu/integer/byte_tiles.h"
#include "base/math.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define OARLOCK_EACH(index, count) \
  _Pragma("GCC unroll 32") for (int index = 0; (index) < (count); ++(index))

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

// A group of a panel is one cache line: four bytes of each of its columns.
constexpr int64_t kBytePanel = 16;
constexpr int64_t kGroupBytes = 4 * kBytePanel;
constexpr int kPanelVectors = kBytePanel / kLanes;

HWY_INLINE void StoreSums(Int32s sums, int32_t* to, bool accumulate) {
  hn::StoreU(accumulate ? hn::Add(sums, hn::LoadU(kInts, to)) : sums, kInts, to);
}

// The address of a panel, which after the slice's last is the first of the next slice.
HWY_INLINE uintptr_t panel_ahead(const ByteSlice& slice, int64_t panel) {
  return reinterpret_cast<uintptr_t>(panel < slice.panels ? slice.right + panel * slice.panel_stride
                                                          : slice.next_right);
}

// Fetches the panels that come next into the second-level cache, a share before each tile. They
// need not exist.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const ByteSlice& slice, int64_t first_panel, int64_t panels, int64_t tiles)
      : line_(panel_ahead(slice, first_panel)),
        end_(line_ + slice.groups * kGroupBytes),
        panel_stride_(slice.panel_stride),
        panels_(panels),
        // A lone tile is a plain stream, which the processor follows better by itself.
        share_(tiles > 1 ? ceil_div(slice.groups, tiles) * kGroupBytes : 0) {}

  HWY_INLINE void fetch() {
    for (const uintptr_t end = HWY_MIN(line_ + share_, end_); line_ < end; line_ += kGroupBytes) {
      for (int64_t panel = 0; panel < panels_; ++panel)
        __builtin_prefetch(reinterpret_cast<const void*>(line_ + panel * panel_stride_), 0, 2);
    }
  }

 private:
  uintptr_t line_ = 0;
  uintptr_t end_ = 0;
  int64_t panel_stride_ = 0;
  int64_t panels_ = 0;
  int64_t share_ = 0;
};

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
