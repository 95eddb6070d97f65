// TopK by selection: candidates collect in a short buffer, which is cut back to the k best whenever
// it fills. The worst of those then turns most later elements away with one comparison.
#include <bit>
#include <cmath>

#include "backends/cpu/kernels.h"
#include "backends/cpu/selection/selection.h"
#include "backends/reference/elements.h"
#include "base/math.h"

namespace oarlock::cpu {
namespace {

// An unsigned number that sorts as the value does, with NaN last and the two zeros equal.
template <class T>
auto sort_key(T value) {
  using Key = std::conditional_t<sizeof(T) <= 4, uint32_t, uint64_t>;
  constexpr Key kTop = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<Key>(value + T{0});
    const Key flipped = bits ^ (-(bits / kTop) | kTop);
    return std::isnan(value) ? ~Key{0} : flipped;
  } else {
    return static_cast<Key>(value) ^ (std::is_signed_v<T> ? kTop : 0);
  }
}

// A key in the upper half and a position in the lower, so that one comparison orders both.
__extension__ using WideCandidate = unsigned __int128;

struct Line {
  const void* x;
  void* values;
  int64_t* positions;
  int64_t length;
  int64_t k;
  int64_t step;
  void* buffer;
  int64_t capacity;
};

using LineLoop = void (*)(const Line&);

// Up to this many comparisons, every element is compared with every candidate.
constexpr int64_t kShortWork = 512;

template <bool kLargest, class T, class Candidate>
void select_line(const Line& line) {
  constexpr int kHalf = 4 * sizeof(Candidate);
  const auto [input, values, positions, length, k, step, buffer, capacity] = line;
  const auto* x = static_cast<const T*>(input);
  auto* candidates = static_cast<Candidate*>(buffer);
  const auto position_of = [](Candidate c) { return static_cast<int64_t>(c << kHalf >> kHalf); };
  const auto candidate_at = [x, stride = step](int64_t i) {
    const auto key = sort_key(x[i * stride]);
    return Candidate{kLargest ? ~key : key} << kHalf | static_cast<uint64_t>(i);
  };

  if (length <= kShortWork / k) {
    // Each element sinks through the sorted candidates, without a branch to mispredict.
    std::fill_n(candidates, k, ~Candidate{0});
    for (int64_t next = 0; next < length; ++next) {
      Candidate sinking = candidate_at(next);
      for (int64_t i = 0; i < k; ++i) {
        const Candidate held = candidates[i];
        const Candidate better = sinking < held ? sinking : held;
        candidates[i] = better;
        sinking ^= held ^ better;
      }
    }
  } else {
    int64_t next = 0;
    for (; next < capacity; ++next) candidates[next] = candidate_at(next);
    for (int64_t count = capacity; count > k;) {
      std::nth_element(candidates, candidates + k - 1, candidates + count);
      const T worst = x[position_of(candidates[k - 1]) * step];
      for (count = k; next < length && count < capacity; ++next) {
        if (kLargest ? x[next * step] <= worst : x[next * step] >= worst) [[likely]] {
          continue;
        }
        candidates[count++] = candidate_at(next);
      }
    }
    std::sort(candidates, candidates + k);
  }
  for (int64_t i = 0; i < k; ++i) {
    positions[i * step] = position_of(candidates[i]);
    static_cast<T*>(values)[i * step] = x[positions[i * step] * step];
  }
}

template <class Candidate>
LineLoop line_loop(DType dtype, bool largest) {
  return visit_native(dtype, [&]<class T>(T) -> LineLoop {
    if constexpr (2 * sizeof(T) > sizeof(Candidate)) {
      return nullptr;
    } else {
      return largest ? select_line<true, T, Candidate> : select_line<false, T, Candidate>;
    }
  });
}

class TopK final : public CpuKernel {
 public:
  explicit TopK(const Attributes& attributes)
      : CpuKernel("top_k"),
        axis_(attributes.integer("axis")),
        largest_(attributes.flag("largest")) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& x = shapes.inputs[0];
    const reference::AxisSplit from(x, axis_);
    const int64_t k = shapes.dims[0];
    const bool is_wide = size_of(x.dtype) > 4 || from.length > int64_t{UINT32_MAX};
    loop_ = is_wide ? line_loop<WideCandidate>(x.dtype, largest_)
                    : line_loop<uint64_t>(x.dtype, largest_);
    capacity_ = std::min(from.length, 2 * k + 2);
    buffer_bytes_ = round_up(capacity_ * (is_wide ? 16 : 8), kBufferAlignment);
    const auto count = static_cast<double>(x.count());
    split_ = {from.lines(), 0.5 * count + 50 * static_cast<double>(shapes.outputs[0].count()),
              shapes.threads};
    return split_.plan(count, buffer_bytes_);
  }

  void run(const KernelArgs& args) override {
    const reference::AxisSplit from(args.shapes.inputs[0], axis_);
    const reference::AxisSplit to(args.shapes.outputs[0], axis_);
    const size_t width = size_of(args.shapes.inputs[0].dtype);
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t line = begin; line < end; ++line) {
        const int64_t target = to.offset(line, 0);
        loop_({args.in(0) + from.offset(line, 0) * width, args.out(0) + target * width,
               args.out<int64_t>(1) + target, from.length, to.length, from.inner,
               args.scratch.host() + worker * buffer_bytes_, capacity_});
      }
    });
  }

 private:
  int64_t axis_;
  bool largest_;
  LineLoop loop_ = nullptr;
  int64_t capacity_ = 0;
  size_t buffer_bytes_ = 0;
  WorkSplit split_;
};

}  // namespace

std::unique_ptr<Kernel> create_top_k(const KernelRequest& request, Isa) {
  return std::make_unique<TopK>(request.op.attributes);
}

}  // namespace oarlock::cpu
