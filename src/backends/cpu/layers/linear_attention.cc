// Each head's state takes in the tokens one by one, on one thread.
#include "backends/cpu/denormals.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/layers/layers.h"
#include "backends/cpu/simd/layer_loops.h"

namespace oarlock::cpu {
namespace {

class LinearAttentionKernel final : public CpuKernel {
 public:
  LinearAttentionKernel(const Operation& /*op*/, Isa isa)
      : CpuKernel("linear_attention"), loops_(layer_loops(isa)) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    constexpr double kFlopCost = 0.03;
    const Layout& state = shapes.outputs[1];
    const double flops =
        7.0 * static_cast<double>(state.count()) * static_cast<double>(shapes.inputs[0].dim(1));
    split_ = WorkSplit(state.count(0, 2), flops * kFlopCost, shapes.threads);
    return split_.plan(flops);
  }

  void run(const KernelArgs& args) override {
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int /*worker*/) {
      const FlushDenormals scope;
      for (int64_t state = begin; state < end; ++state) run_head(args, state);
    });
  }

 private:
  void run_head(const KernelArgs& args, int64_t state) const {
    const std::span<const Layout> in = args.shapes.inputs;
    const int64_t tokens = in[0].dim(1);
    const int64_t heads = in[2].dim(2);
    const int64_t head = state % heads;
    StateUpdate u{in[0].dim(3), in[2].dim(3)};
    u.state = args.in<float>(3) + state * u.depth * u.width;
    u.next_state = args.out<float>(1) + state * u.depth * u.width;
    u.decay_stride = in[4].dim(3) == 1 ? 0 : 1;
    u.readers = args.shapes.outputs[0].dim(2) / heads;
    if (tokens == 0) std::copy_n(u.state, u.depth * u.width, u.next_state);
    for (int64_t token = state / heads * tokens, end = token + tokens; token < end; ++token) {
      // The first of this head's rows in an operand [B, T, heads, ...].
      const auto offset = [&](const Layout& x) {
        return (token * x.dim(2) + head * x.dim(2) / heads) * x.count(3, x.rank());
      };
      u.queries = args.in<float>(0) + offset(in[0]);
      u.key = args.in<float>(1) + offset(in[1]);
      u.value = args.in<float>(2) + offset(in[2]);
      u.decay = args.in<float>(4) + offset(in[4]);
      u.rate = in.size() > 5 ? args.in<float>(5) + offset(in[5]) : nullptr;
      u.results = args.out<float>() + offset(args.shapes.outputs[0]);
      loops_.update_state(u);
      u.state = u.next_state;
    }
  }

  const LayerLoops& loops_;
  WorkSplit split_;
};

}  // namespace

std::unique_ptr<Kernel> create_linear_attention(const KernelRequest& request, Isa isa) {
  return create_for_float32<LinearAttentionKernel>(request, isa);
}

}  // namespace oarlock::cpu
