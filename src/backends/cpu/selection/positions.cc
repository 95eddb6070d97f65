// Kernels whose results are positions: of index tuples, and of the true elements of a mask.
#include <cstring>

#include "backends/cpu/kernels.h"
#include "backends/cpu/selection/selection.h"
#include "backends/reference/elements.h"

namespace oarlock::cpu {
namespace {

template <class Index>
class FlatIndex final : public CpuKernel {
 public:
  FlatIndex() : CpuKernel("flat_index") {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const auto coordinates = static_cast<double>(shapes.inputs[0].count());
    split_ = {shapes.outputs[0].count(), 0.7 * coordinates, shapes.threads};
    return split_.plan(coordinates);
  }

  void run(const KernelArgs& args) override {
    const std::span<const int64_t> sizes = args.shapes.dims;
    auto* positions = args.out<uint64_t>();
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int) {
      const Index* coordinate = args.in<Index>(0) + begin * sizes.size();
      for (int64_t i = begin; i < end; ++i) {
        uint64_t position = 0;
        for (const int64_t size : sizes) {
          position = position * size + reference::checked_index(*coordinate++, size);
        }
        positions[i] = position;
      }
    });
  }

 private:
  WorkSplit split_;
};

constexpr int64_t kWordBytes = sizeof(uint64_t);

uint64_t word_at(const uint8_t* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

class CountTrue final : public CpuKernel {
 public:
  CountTrue() : CpuKernel("count_true") {}

  KernelPlan prepare(const KernelShapes&) override { return {}; }

  void run(const KernelArgs& args) override {
    const auto* mask = args.in<uint8_t>(0);
    const int64_t size = args.shapes.inputs[0].count();
    uint64_t count = 0;
    int64_t i = 0;
    // The product adds up the eight bytes in its highest one.
    for (; i + kWordBytes <= size; i += kWordBytes) {
      count += word_at(mask + i) * 0x0101010101010101 >> 56;
    }
    for (; i < size; ++i) count += mask[i];
    *args.out<uint64_t>() = count;
  }
};

// Appends the positions of true elements to `found`, up to `end`, and gives its new end.
int64_t* find_in_row(const uint8_t* mask, int64_t size, int64_t* found, const int64_t* end) {
  int64_t i = 0;
  for (; i + kWordBytes <= size && end - found >= kWordBytes; i += kWordBytes) {
    if (word_at(mask + i) == 0) continue;
      // Always writing, and only sometimes advancing, needs no branch that a mask could defeat.
#pragma GCC unroll 8
    for (int64_t j = 0; j < kWordBytes; ++j) {
      *found = i + j;
      found += mask[i + j] != 0 ? 1 : 0;
    }
  }
  while (found < end && i < size) {
    const void* next = std::memchr(mask + i, 1, size - i);
    if (!next) break;
    i = static_cast<const uint8_t*>(next) - mask;
    *found++ = i++;
  }
  return found;
}

class FindTrue final : public CpuKernel {
 public:
  FindTrue() : CpuKernel("find_true") {}

  KernelPlan prepare(const KernelShapes&) override { return {}; }

  void run(const KernelArgs& args) override {
    const Layout& mask = args.shapes.inputs[0];
    const int64_t wanted = args.shapes.dims[0];
    const int last = mask.rank() - 1;
    const int64_t size = mask.count();
    const auto coordinates = [&](int axis) { return args.out<int64_t>() + axis * wanted; };
    int64_t* columns = coordinates(last);
    int64_t found = 0;
    Shape row(last);
    for (int64_t start = 0; start < size && found < wanted; start += mask.shape[last]) {
      const int64_t before = found;
      found = find_in_row(args.in<uint8_t>(0) + start, mask.shape[last], columns + found,
                          columns + wanted) -
              columns;
      for (int axis = 0; axis < last; ++axis) {
        std::fill(coordinates(axis) + before, coordinates(axis) + found, row[axis]);
      }
      reference::next_index(row, {mask.shape.data(), row.size()});
    }
    for (int axis = 0; axis <= last; ++axis) {
      std::fill(coordinates(axis) + found, coordinates(axis) + wanted, 0);
    }
  }
};

}  // namespace

std::unique_ptr<Kernel> create_flat_index(const KernelRequest& request, Isa) {
  if (request.inputs[0] == DType::kInt64) return std::make_unique<FlatIndex<int64_t>>();
  return std::make_unique<FlatIndex<int32_t>>();
}

std::unique_ptr<Kernel> create_count_true(const KernelRequest&, Isa) {
  return std::make_unique<CountTrue>();
}

std::unique_ptr<Kernel> create_find_true(const KernelRequest&, Isa) {
  return std::make_unique<FindTrue>();
}

}  // namespace oarlock::cpu
