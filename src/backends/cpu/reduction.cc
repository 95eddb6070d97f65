#include "backends/cpu/reduction.h"

#include <cmath>
#include <limits>
#include <optional>

#include "base/math.h"

namespace oarlock::cpu {
namespace {

// Adjacent elements are shared among many accumulators, so their chunks can be longer.
constexpr int64_t kAdjacentChunk = 4096;
constexpr int64_t kStridedChunk = 128;
constexpr int64_t kStripWidth = 256;

int64_t chunk_length(int64_t inner) { return inner == 1 ? kAdjacentChunk : kStridedChunk; }

// For the types that have no vector loops.
template <class T, Combine kCombine>
struct PlainLoops {
  // Unsigned arithmetic wraps.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  using Limits = std::numeric_limits<T>;

  static T reduce(const T* x, int64_t length, int64_t stride, double divisor) {
    if constexpr (kCombine == Combine::kSum || kCombine == Combine::kProduct) {
      Wide total = kCombine == Combine::kSum ? 0 : 1;
      for (int64_t i = 0; i < length; ++i) {
        const auto value = static_cast<Wide>(x[i * stride]);
        total = kCombine == Combine::kSum ? total + value : total * value;
      }
      if constexpr (std::is_floating_point_v<T>) total /= divisor;
      return static_cast<T>(total);
    } else {
      T best = kCombine == Combine::kMin ? Limits::max() : Limits::lowest();
      if constexpr (Limits::has_infinity) best *= Limits::infinity();
      for (int64_t i = 0; i < length; ++i) {
        const T value = x[i * stride];
        if ((kCombine == Combine::kMin ? value < best : value > best) || std::isnan(value))
          best = value;
      }
      return best;
    }
  }

  static void rows(const void* x, int64_t rows, int64_t length, double divisor, void* y) {
    for (int64_t row = 0; row < rows; ++row) {
      static_cast<T*>(y)[row] = reduce(static_cast<const T*>(x) + row * length, length, 1, divisor);
    }
  }

  // A reduction has one window of one line.
  static void windows(const void* x, const WindowRun& run, double divisor, void* y) {
    for (int64_t c = 0; c < run.channels; ++c) {
      static_cast<T*>(y)[c] =
          reduce(static_cast<const T*>(x) + c, run.taps, run.tap_stride, divisor);
    }
  }

  static constexpr ReduceLoops kLoops{rows, windows};
};

template <class T>
ReduceLoops plain_loops(Combine combine) {
  if (combine == Combine::kMin) return PlainLoops<T, Combine::kMin>::kLoops;
  if (combine == Combine::kMax) return PlainLoops<T, Combine::kMax>::kLoops;
  if constexpr (std::is_same_v<T, bool>) {
    fail(ErrorKind::kModel, "only the minimum and maximum of bool are defined");
  } else {
    return combine == Combine::kSum ? PlainLoops<T, Combine::kSum>::kLoops
                                    : PlainLoops<T, Combine::kProduct>::kLoops;
  }
}

class ReduceKernel final : public CpuKernel {
 public:
  ReduceKernel(ReduceLoops loops, bool mean) : CpuKernel("reduce"), reduction_(loops, mean) {}

  KernelPlan prepare(const KernelShapes& shapes) override { return reduction_.prepare(shapes); }
  void run(const KernelArgs& args) override { reduction_.run(args); }

 private:
  Reduction reduction_;
};

std::optional<ReduceLoops> loops_for(Combine combine, DType type, Isa isa) {
  switch (type) {
    case DType::kFloat32:
      if (combine == Combine::kProduct) return PlainLoops<float, Combine::kProduct>::kLoops;
      return float_reduce_loops(combine, isa);
    // clang-format off
    case DType::kFloat64: return plain_loops<double>(combine);
    case DType::kInt32: return plain_loops<int32_t>(combine);
    case DType::kInt64: return plain_loops<int64_t>(combine);
    case DType::kBool: return plain_loops<bool>(combine);
    default: return std::nullopt;
      // clang-format on
  }
}

}  // namespace

KernelPlan Reduction::prepare(const KernelShapes& shapes) {
  const Layout& input = shapes.inputs[0];
  const Layout& output = shapes.outputs[0];
  const int64_t count = input.count();
  KernelPlan plan{0, static_cast<double>(count)};
  bytes_ = static_cast<int64_t>(size_of(input.dtype));
  const int64_t terms = count / output.count();
  divisor_ = mean_ ? static_cast<double>(terms) : 1;
  passes_.clear();
  if (terms <= 1) add_passes(1, terms, output.count(), shapes.threads, plan);
  // From the inside out, a pass for each group of reduced axes that no other axis separates.
  for (int end = input.rank(); end > 0 && terms > 1;) {
    int begin = end;
    while (begin > 0 && output.dim(begin - 1) == 1) --begin;
    if (input.count(begin, end) > 1) {
      add_passes(input.count(0, begin), input.count(begin, end), output.count(end, output.rank()),
                 shapes.threads, plan);
    }
    end = begin - 1;
  }
  plan.scratch_bytes = passes_.back().result;
  return plan;
}

void Reduction::add_passes(int64_t outer, int64_t length, int64_t inner, int threads,
                           KernelPlan& plan) {
  const int64_t strips = ceil_div(inner, kStripWidth);
  do {
    const int64_t chunks = std::max<int64_t>(ceil_div(length, chunk_length(inner)), 1);
    const int64_t items = outer * chunks * strips;
    const double nanoseconds =
        static_cast<double>(outer * length * inner * bytes_) * kByteCost / 2 +
        2 * static_cast<double>(items);
    const WorkSplit split(items, nanoseconds, threads);
    passes_.push_back({length, inner, chunks, strips, plan.scratch_bytes, split});
    plan.parallel |= split.workers() > 1;
    plan.scratch_bytes += round_up(outer * chunks * inner * bytes_, 64);
    length = chunks;
  } while (length > 1);
}

void Reduction::run(const KernelArgs& args) const {
  const std::byte* x = args.in(0);
  for (const Pass& pass : passes_) {
    const bool last = &pass == &passes_.back();
    std::byte* const y = last ? args.out() : args.scratch.host() + pass.result;
    pass.split.run(args.parallel, [&](int64_t begin, int64_t end, int /*worker*/) {
      run_items(pass, begin, end, x, last ? divisor_ : 1, y);
    });
    x = y;
  }
}

void Reduction::run_items(const Pass& pass, int64_t begin, int64_t end, const std::byte* x,
                          double divisor, std::byte* y) const {
  if (pass.inner == 1 && pass.chunks == 1) {
    return loops_.rows(x + begin * pass.length * bytes_, end - begin, pass.length, divisor,
                       y + begin * bytes_);
  }
  const int64_t chunk = chunk_length(pass.inner);
  for_each_line(begin, end, pass.strips, [&](int64_t result, int64_t first, int64_t last) {
    const int64_t start = result % pass.chunks * chunk;
    const int64_t length = std::min(chunk, pass.length - start);
    const int64_t column = first * kStripWidth;
    const std::byte* from =
        x + ((result / pass.chunks * pass.length + start) * pass.inner + column) * bytes_;
    std::byte* to = y + (result * pass.inner + column) * bytes_;
    if (pass.inner == 1) return loops_.rows(from, 1, length, divisor, to);
    const int64_t line = 0;
    const int64_t columns = std::min(last * kStripWidth, pass.inner) - column;
    loops_.windows(from, {{&line, 1}, length, pass.inner, 1, 0, columns}, divisor, to);
  });
}

std::unique_ptr<Kernel> create_reduce(const KernelRequest& request, Isa isa) {
  const std::string& kind = request.op.attributes.text("kind");
  Combine combine = Combine::kSum;
  if (kind == "min") combine = Combine::kMin;
  if (kind == "max") combine = Combine::kMax;
  if (kind == "prod") combine = Combine::kProduct;
  const std::optional<ReduceLoops> loops = loops_for(combine, request.inputs[0], isa);
  if (!loops || (kind == "mean" && !is_float(request.inputs[0]))) return nullptr;
  return std::make_unique<ReduceKernel>(*loops, kind == "mean");
}

}  // namespace oarlock::cpu
