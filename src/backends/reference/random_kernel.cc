#include "backends/reference/random_kernel.h"

#include <algorithm>
#include <limits>
#include <random>

#include "base/math.h"

namespace oarlock::reference {
namespace {

// SplitMix64, whose word number n can be had without those before it.
uint64_t random_word(uint64_t key, uint64_t n) {
  uint64_t z = key + (n + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

uint64_t stream_key(const Attributes& attributes) {
  if (attributes.has("seed")) return random_word(attributes.integer("seed"), 0);
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

class RandomKernel final : public Kernel {
 public:
  RandomKernel(const Operation& op, std::string_view backend)
      : backend_(backend), key_(stream_key(op.attributes)) {}

  std::string_view backend() const override { return backend_; }
  std::string_view name() const override { return "random"; }

  KernelPlan prepare(const KernelShapes& shapes) override {
    const int64_t count = shapes.outputs[0].count();
    return {.flops = 10 * static_cast<double>(count), .parallel = count > kTile};
  }

  void run(const KernelArgs& args) override {
    const int64_t count = args.shapes.outputs[0].count();
    args.parallel.for_each(ceil_div(count, kTile), [&](int64_t tile, int) {
      const int64_t end = std::min(count, (tile + 1) * kTile);
      if (args.shapes.outputs[0].dtype == DType::kFloat32) {
        fill(args.out<float>(), tile * kTile, end);
      } else {
        fill(args.out<double>(), tile * kTile, end);
      }
    });
    drawn_ += count;
  }

 private:
  static constexpr int64_t kTile = 8192;

  // Takes just the bits that the type holds, so nothing rounds up to 1.
  template <class T>
  void fill(T* y, int64_t begin, int64_t end) const {
    constexpr int kBits = std::numeric_limits<T>::digits;
    constexpr T kStep = T{1} / (int64_t{1} << kBits);
    for (int64_t i = begin; i < end; ++i) {
      const auto steps = static_cast<int64_t>(random_word(key_, drawn_ + i) >> (64 - kBits));
      y[i] = static_cast<T>(steps) * kStep;
    }
  }

  std::string_view backend_;
  uint64_t key_;
  uint64_t drawn_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> create_random_kernel(const Operation& op, std::string_view backend) {
  return std::make_unique<RandomKernel>(op, backend);
}

}  // namespace oarlock::reference
