#include "backends/cpu/simd/copy_loops.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/copy_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

// Source and target never overlap, so a ragged end is covered by a last vector that overlaps the
// one before it, and a matrix too small for a vector by a narrower one.
template <class T>
struct Block {
  int64_t rows;
  int64_t columns;
  const T* from;
  int64_t row_stride;
  int64_t column_stride;
  T* to;
  int64_t to_stride;
};

template <class T>
void copy_elements(const Block<T> b) {
  // The longer side is the inner loop, unless the target's rows are long enough.
  const bool along_rows = b.columns >= 8 || b.columns >= b.rows;
  const int64_t lines = along_rows ? b.rows : b.columns;
  const int64_t length = along_rows ? b.columns : b.rows;
  const int64_t from_step = along_rows ? b.column_stride : b.row_stride;
  const int64_t to_step = along_rows ? 1 : b.to_stride;
  for (int64_t line = 0; line < lines; ++line) {
    const T* from = b.from + line * (along_rows ? b.row_stride : b.column_stride);
    T* to = b.to + line * (along_rows ? b.to_stride : 1);
#pragma GCC unroll 4
    for (int64_t i = 0; i < length; ++i)
      std::memcpy(to + i * to_step, from + i * from_step, sizeof(T));
  }
}

#if HWY_TARGET != HWY_SCALAR

// The elements in one 128-bit block of a vector.
template <class T>
constexpr int64_t kBlockLanes = 16 / sizeof(T);

// For column strides of 1, 0 and -1.
template <class Tag, class T>
void copy_rows(Tag tag, const Block<T>& block) {
  constexpr int64_t kCount = hn::MaxLanes(Tag());
  if (block.columns < kCount) {
    if constexpr (kCount > kBlockLanes<T>) return copy_rows(hn::Half<Tag>(), block);
    return copy_elements(block);
  }
  const Block<T> b = block;
  const int64_t last = b.columns - kCount;
  for (int64_t row = 0; row < b.rows; ++row) {
    const T* from = b.from + row * b.row_stride;
    T* to = b.to + row * b.to_stride;
    if (b.column_stride == 1) {
      for (int64_t i = 0; i < last; i += kCount) hn::StoreU(hn::LoadU(tag, from + i), tag, to + i);
      hn::StoreU(hn::LoadU(tag, from + last), tag, to + last);
    } else if (b.column_stride == 0) {
      T element;
      std::memcpy(&element, from, sizeof(T));
      const auto copies = hn::Set(tag, element);
      for (int64_t i = 0; i < last; i += kCount) hn::StoreU(copies, tag, to + i);
      hn::StoreU(copies, tag, to + last);
    } else if constexpr (sizeof(T) == 4) {
      for (int64_t next = 0; next < b.columns; next += kCount) {
        const int64_t i = std::min(next, last);
        hn::StoreU(hn::Reverse(tag, hn::LoadU(tag, from - i - (kCount - 1))), tag, to + i);
      }
    }
  }
}

// A vector whose blocks come from `stride` elements apart.
template <class Tag, class T>
HWY_INLINE hn::Vec<Tag> LoadBlocks(Tag tag, const T* from, [[maybe_unused]] int64_t stride) {
  constexpr int64_t kBlocks = hn::MaxLanes(Tag()) / kBlockLanes<T>;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, LoadBlocks(half, from + kBlocks / 2 * stride, stride),
                       LoadBlocks(half, from, stride));
  }
}

// Writes kBlockLanes rows of one vector each. The loads put each block in its place, so that all
// shuffles stay inside blocks: log2(kBlockLanes) rounds of a perfect shuffle transpose a block.
template <class Tag, class T>
HWY_INLINE void TransposeBlocks(Tag tag, const T* from, int64_t from_stride, T* to,
                                int64_t to_stride) {
  constexpr int kSide = kBlockLanes<T>;
  constexpr int kRounds = std::countr_zero(unsigned{kSide});
  hn::Vec<Tag> v[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i)
    v[i] = LoadBlocks(tag, from + i * from_stride, kSide * from_stride);
#pragma GCC unroll 4
  for (int round = 0; round < kRounds; ++round) {
    hn::Vec<Tag> shuffled[kSide];
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveLower(tag, v[i], v[i + kSide / 2]);
      shuffled[2 * i + 1] = hn::InterleaveUpper(tag, v[i], v[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) v[i] = shuffled[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) hn::StoreU(v[i], tag, to + i * to_stride);
}

// For a row stride of 1.
template <class Tag, class T>
void transpose(Tag tag, const Block<T>& block) {
  constexpr int64_t kCount = hn::MaxLanes(Tag());
  constexpr int64_t kSide = kBlockLanes<T>;
  if (block.columns < kCount || block.rows < kSide) {
    if constexpr (kCount > kSide) return transpose(hn::Half<Tag>(), block);
    return copy_elements(block);
  }
  const Block<T> b = block;
  // A band of rows uses up each cache line that it reads. It reads several in a row, which
  // prefetches better, if its part of the target is small enough to stay cached meanwhile.
  const int64_t band_rows = (b.to_stride * sizeof(T) <= 1024 ? 256 : 64) / sizeof(T);
  for (int64_t band = 0; band < b.rows; band += band_rows) {
    for (int64_t next_column = 0; next_column < b.columns; next_column += kCount) {
      const int64_t column = std::min(next_column, b.columns - kCount);
      for (int64_t next_row = band; next_row < std::min(band + band_rows, b.rows);
           next_row += kSide) {
        const int64_t row = std::min(next_row, b.rows - kSide);
        TransposeBlocks(tag, b.from + row + column * b.column_stride, b.column_stride,
                        b.to + row * b.to_stride + column, b.to_stride);
      }
    }
  }
}

// Two or three planes into adjacent channels: complex numbers, and the colours of an image.
void interleave(const Block<uint32_t> b) {
  const hn::ScalableTag<uint32_t> tag;
  for (int64_t next = 0; next < b.rows; next += kLanes) {
    const int64_t row = std::min(next, b.rows - kLanes);
    const auto first = hn::LoadU(tag, b.from + row);
    const auto second = hn::LoadU(tag, b.from + row + b.column_stride);
    if (b.columns == 2) {
      hn::StoreInterleaved2(first, second, tag, b.to + 2 * row);
    } else {
      const auto third = hn::LoadU(tag, b.from + row + 2 * b.column_stride);
      hn::StoreInterleaved3(first, second, third, tag, b.to + 3 * row);
    }
  }
}

// The reverse.
void deinterleave(const Block<uint32_t> b) {
  const hn::ScalableTag<uint32_t> tag;
  for (int64_t next = 0; next < b.columns; next += kLanes) {
    const int64_t column = std::min(next, b.columns - kLanes);
    hn::Vec<decltype(tag)> planes[3];
    if (b.rows == 2) {
      hn::LoadInterleaved2(tag, b.from + 2 * column, planes[0], planes[1]);
    } else {
      hn::LoadInterleaved3(tag, b.from + 3 * column, planes[0], planes[1], planes[2]);
      hn::StoreU(planes[2], tag, b.to + 2 * b.to_stride + column);
    }
    hn::StoreU(planes[0], tag, b.to + column);
    hn::StoreU(planes[1], tag, b.to + b.to_stride + column);
  }
}

// Four rows of bytes into adjacent ones, as 8-bit products take their right sides.
void interleave_four(const Block<uint8_t> b) {
  constexpr int64_t kCount = kBlockLanes<uint8_t>;
  const hn::CappedTag<uint8_t, kCount> tag;
  for (int64_t next = 0; next < b.rows; next += kCount) {
    const int64_t row = std::min(next, b.rows - kCount);
    const auto plane = [&](int i)
                           HWY_ATTR { return hn::LoadU(tag, b.from + row + i * b.column_stride); };
    hn::StoreInterleaved4(plane(0), plane(1), plane(2), plane(3), tag, b.to + 4 * row);
  }
}

#endif

template <class T>
void copy(int64_t rows, int64_t columns, const TileOperand& source, void* target,
          int64_t target_row_stride) {
  const Block<T> b{rows,
                   columns,
                   static_cast<const T*>(source.data),
                   source.row_stride,
                   source.column_stride,
                   static_cast<T*>(target),
                   target_row_stride};
  // The C library knows best when to bypass the caches.
  if (b.column_stride == 1 && columns * sizeof(T) >= (kLanes == 1 ? 32 : 8192)) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(b.to + row * b.to_stride, b.from + row * b.row_stride, columns * sizeof(T));
    }
    return;
  }
#if HWY_TARGET != HWY_SCALAR
  if (b.column_stride == 1 || b.column_stride == 0 || (b.column_stride == -1 && sizeof(T) == 4)) {
    return copy_rows(hn::ScalableTag<T>(), b);
  }
  if (b.row_stride == 1) {
    if constexpr (sizeof(T) == 4) {
      if ((columns == 2 || columns == 3) && b.to_stride == columns && rows >= kLanes)
        return interleave(b);
      if ((rows == 2 || rows == 3) && b.column_stride == rows && columns >= kLanes)
        return deinterleave(b);
    } else if constexpr (sizeof(T) == 1) {
      if (columns == 4 && b.to_stride == columns && rows >= kBlockLanes<T>)
        return interleave_four(b);
    }
    return transpose(hn::CappedTag < T, sizeof(T) < 4 ? kBlockLanes<T> : 64 / sizeof(T) > (), b);
  }
#endif
  copy_elements(b);
}

constexpr std::array<CopyLoop, 4> kLoops{copy<uint8_t>, copy<uint16_t>, copy<uint32_t>,
                                         copy<uint64_t>};

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

CopyLoop copy_loop(size_t element_bytes, Isa isa) {
  return OARLOCK_FOR_ISA(isa, kLoops)[std::countr_zero(element_bytes)];
}

}  // namespace oarlock::cpu
#endif
