#include "backends/cpu/integer/conv/conv_loops.h"
#include "backends/cpu/integer/conv/integer_conv.h"
#include "backends/cpu/kernels.h"

namespace oarlock::cpu {
namespace {

class ByteLookup final : public CpuKernel {
 public:
  explicit ByteLookup(Isa isa) : CpuKernel("byte_lookup"), loops_(conv_loops(isa)) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const int64_t count = shapes.outputs[0].count();
    split_ = WorkSplit(count, static_cast<double>(count) * 0.1, shapes.threads);
    return split_.plan(static_cast<double>(count));
  }

  void run(const KernelArgs& args) override {
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int) {
      loops_.look_up(args.in<uint8_t>(0) + begin, end - begin, args.in<uint8_t>(1),
                     args.out<uint8_t>() + begin);
    });
  }

 private:
  const ConvLoops loops_;
  WorkSplit split_;
};

}  // namespace

std::unique_ptr<Kernel> create_byte_lookup(const KernelRequest&, Isa isa) {
  return std::make_unique<ByteLookup>(isa);
}

}  // namespace oarlock::cpu
