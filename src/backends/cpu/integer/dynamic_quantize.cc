#include <algorithm>
#include <cmath>

#include "backends/cpu/integer/byte_loops.h"
#include "backends/cpu/integer/byte_matmul.h"
#include "backends/cpu/kernels.h"
#include "base/math.h"
#include "program/primitives/integer.h"

namespace oarlock::cpu {
namespace {

// Threads never share a cache line of codes.
constexpr int64_t kItemElements = 64;
constexpr double kElementNanoseconds = 0.12;

struct alignas(kBufferAlignment) WorkerRange {
  FloatRange range;
};

// Both passes are split alike, so each thread finds its share in its own cache the second time.
class DynamicQuantize final : public CpuKernel {
 public:
  explicit DynamicQuantize(Isa isa) : CpuKernel("dynamic_quantize"), loops_(byte_loops(isa)) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    count_ = shapes.inputs[0].count();
    const auto count = static_cast<double>(count_);
    split_ = {ceil_div(count_, kItemElements), count * kElementNanoseconds, shapes.threads};
    return split_.plan(4 * count, sizeof(WorkerRange));
  }

  void run(const KernelArgs& args) override {
    const float* x = args.in<float>(0);
    const std::span ranges(args.scratch.host<WorkerRange>(), split_.workers());
    std::ranges::fill(ranges, WorkerRange{});
    for_each_part(args.parallel, [&](int64_t first, int64_t count, int worker) {
      loops_.widen_range(x + first, count, ranges[worker].range);
    });
    FloatRange whole;
    for (const auto& [range] : ranges) {
      if (range.least < whole.least || std::isnan(range.least)) whole.least = range.least;
      whole.greatest = std::max(whole.greatest, range.greatest);
    }
    const prim::DynamicScale found(whole.least, whole.greatest);
    for_each_part(args.parallel, [&](int64_t first, int64_t count, int) {
      loops_.quantize(x + first, count, found.scale, found.zero_point,
                      args.out<uint8_t>(0) + first);
    });
    *args.out<float>(1) = found.scale;
    *args.out<uint8_t>(2) = found.zero_point;
  }

 private:
  template <class Body>
  void for_each_part(Parallel& parallel, const Body& body) const {
    split_.run(parallel, [&](int64_t begin, int64_t end, int worker) {
      const int64_t first = begin * kItemElements;
      body(first, std::min(end * kItemElements, count_) - first, worker);
    });
  }

  ByteLoops loops_;
  int64_t count_ = 0;
  WorkSplit split_;
};

}  // namespace

std::unique_ptr<Kernel> create_dynamic_quantize(const KernelRequest&, Isa isa) {
  return std::make_unique<DynamicQuantize>(isa);
}

}  // namespace oarlock::cpu
