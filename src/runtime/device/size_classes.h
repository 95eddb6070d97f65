// Free blocks of memory, kept by size for an allocator to hand out again. Not thread-safe.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/buffer.h"

namespace oarlock {

constexpr size_t kLargestBlock = size_t{1} << 56;

// Four classes for each doubling, so at most a fifth of a block is wasted.
constexpr size_t size_class_of(size_t size) {
  const size_t last = std::max(size, kBufferAlignment) - 1;
  const size_t shift = std::bit_width(last) - 3;
  return 4 * shift + (last >> shift) - 4;
}

constexpr size_t capacity_of(size_t size_class) { return (size_class % 4 + 5) << (size_class / 4); }

// A Block has a `size()` that is the capacity of a class, and a `next` for the shelves' use.
template <class Block>
class Shelves {
 public:
  size_t bytes() const { return bytes_; }

  // Null if there is none.
  Block* take(size_t size_class) {
    Shelf& shelf = shelves_[size_class];
    shelf.last_wanted = ++clock_;
    return shelf.first ? unshelve(shelf) : nullptr;
  }

  void put(Block* block) {
    bytes_ += block->size();
    block->next = std::exchange(shelves_[size_class_of(block->size())].first, block);
  }

  // Gives `evict` the sizes that have not been wanted for longest.
  template <class Evict>
  void shrink_to(size_t limit, Evict evict) {
    while (bytes_ > limit) {
      const auto staleness = [](const Shelf& shelf) {
        return shelf.first ? shelf.last_wanted : ~uint64_t{0};
      };
      Shelf& stalest = *std::ranges::min_element(shelves_, {}, staleness);
      while (stalest.first && bytes_ > limit) evict(unshelve(stalest));
    }
  }

 private:
  struct Shelf {
    Block* first = nullptr;
    uint64_t last_wanted = 0;
  };

  Block* unshelve(Shelf& shelf) {
    bytes_ -= shelf.first->size();
    return std::exchange(shelf.first, shelf.first->next);
  }

  std::array<Shelf, size_class_of(kLargestBlock) + 1> shelves_;
  uint64_t clock_ = 0;
  size_t bytes_ = 0;
};

}  // namespace oarlock
