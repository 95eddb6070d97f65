// Transforms four signals at once, one in each lane of the vectors that every processor has.
#include "backends/reference/fourier.h"

#include <cmath>
#include <optional>

#include "backends/cpu/gemm/scratch.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/layers/layers.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kSignals = 4;
using Lanes = float __attribute__((vector_size(kSignals * sizeof(float))));
using Numbers = reference::Complex<Lanes>;

class FourierKernel final : public CpuKernel {
 public:
  FourierKernel(const Operation& op, Isa /*isa*/)
      : CpuKernel("fourier"), sign_(op.attributes.flag("inverse") ? -1 : 1) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    constexpr double kFlopCost = 0.1;
    const Layout& x = shapes.inputs[0];
    if (!plan_ || plan_->length() != x.dim(-2)) plan_.emplace(x.dim(-2));
    parts_ = x.dim(-1);
    bins_ = shapes.dims[0];
    signals_ = x.count(0, x.rank() - 2);
    const double flops = 5 * static_cast<double>(signals_ * x.dim(-2)) * std::log2(x.dim(-2) + 1);
    split_ = WorkSplit(ceil_div(signals_, kSignals), flops * kFlopCost, shapes.threads);
    gemm::ScratchLayout scratch;
    work_ = scratch.add<Numbers>(plan_->work_size(), split_.workers());
    return {scratch.bytes(), flops, split_.workers() > 1};
  }

  void run(const KernelArgs& args) override {
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t first = begin * kSignals; first < end * kSignals; first += kSignals) {
        transform(args.in<float>(0) + first * parts_ * plan_->length(),
                  args.out<float>() + first * 2 * bins_, std::min(kSignals, signals_ - first),
                  work_.in(args.scratch.host(), worker));
      }
    });
  }

 private:
  // The inverse is the conjugate of the transform of the conjugate.
  void transform(const float* x, float* y, int64_t count, Numbers* work) const {
    const int64_t length = plan_->length();
    const auto row = [&](int64_t lane) { return x + std::min(lane, count - 1) * parts_ * length; };
    const float* const rows[kSignals] = {row(0), row(1), row(2), row(3)};
    const auto column = [&](int64_t i) {
      return Lanes{rows[0][i], rows[1][i], rows[2][i], rows[3][i]};
    };
    for (int64_t i = 0; i < length; ++i) {
      work[i] = {column(parts_ * i), parts_ == 2 ? sign_ * column(2 * i + 1) : Lanes{}};
    }
    const Numbers* result = plan_->transform(work);
    for (int64_t lane = 0; lane < count; ++lane) {
      for (int64_t i = 0; i < bins_; ++i) {
        *y++ = result[i].re[lane];
        *y++ = sign_ * result[i].im[lane];
      }
    }
  }

  const float sign_;
  std::optional<reference::FourierPlan<float>> plan_;
  int64_t signals_ = 0;
  int64_t parts_ = 0;
  int64_t bins_ = 0;
  WorkSplit split_;
  gemm::ScratchPart<Numbers> work_;
};

}  // namespace

std::unique_ptr<Kernel> create_fourier(const KernelRequest& request, Isa isa) {
  return create_for_float32<FourierKernel>(request, isa);
}

}  // namespace oarlock::cpu
