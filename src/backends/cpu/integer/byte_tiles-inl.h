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

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
