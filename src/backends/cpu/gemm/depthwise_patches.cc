// A depthwise convolution is bound by its loads, and neighbouring outputs share most of theirs.
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/gemm/patch_convs.h"
#include "backends/cpu/gemm/patch_kernels.h"
#include "backends/cpu/gemm/patches.h"
#include "backends/cpu/gemm/scratch.h"

namespace oarlock::cpu::gemm {
namespace {

// The outputs of a block stay in cache for their epilogue.
constexpr int64_t kBlockFloats = 8192;

class DepthwisePatchKernel final : public GemmKernel {
 public:
  DepthwisePatchKernel(const KernelRequest& request, Isa isa, const DepthwisePatch& routine,
                       std::unique_ptr<Kernel> general)
      : GemmKernel(isa),
        epilogue_(request, isa),
        routine_(routine),
        kernel_(request.op.attributes.ints("kernel")[0]),
        channels_(request.op.attributes.integer("channels")),
        patches_(kernel_, routine.tile_height, routine.tile_width),
        general_(std::move(general)) {}

  std::string_view name() const override {
    return suits_ ? "conv.depthwise_patches" : general_->name();
  }

  KernelPlan prepare(const KernelShapes& shapes) override {
    // Only the shapes show how many input channels a group has. Tiles would be wasted on a sliver.
    const Layout& output = shapes.outputs[0];
    suits_ = shapes.inputs[0].dim(3) == channels_ && output.dim(1) >= routine_.tile_height &&
             output.dim(2) >= routine_.tile_width;
    if (!suits_) return general_->prepare(shapes);
    epilogue_.prepare(shapes);
    patches_.prepare(shapes);
    const double products = static_cast<double>(output.count()) * kernel_ * kernel_;
    // Moving the pixels takes about as long as the arithmetic.
    workers_ = workers_for(2 * products / kernels_.lanes, shapes.threads);
    block_patches_ = ceil_div(kBlockFloats, routine_.tile_height * routine_.tile_width * channels_);
    ScratchLayout scratch;
    zeros_ = scratch.add<float>(channels_);
    epilogue_scratch_ = scratch.add<std::byte>(epilogue_.scratch_bytes(), workers_);
    return {scratch.bytes(), 2 * products, workers_ > 1};
  }

  void run(const KernelArgs& args) override {
    if (!suits_) return general_->run(args);
    std::byte* scratch = scratch_of(args);
    epilogue_.bind(args);
    float* zeros = zeros_.in(scratch);
    std::fill_n(zeros, channels_, 0.0F);
    const float* input = args.in<float>(0);
    const float* weights = args.in<float>(1);
    for_each_tile(args.parallel, workers_, ceil_div(patches_.count(), block_patches_),
                  [&](int64_t block, int worker) {
                    const int64_t end = std::min((block + 1) * block_patches_, patches_.count());
                    Patches::Pixels pixels;
                    for (int64_t begin = block * block_patches_; begin < end;) {
                      const Patches::Run run = patches_.run_at(begin, end);
                      for (int64_t i = 0; i < run.count; ++i, ++begin) {
                        patches_.find_pixels(run, i, input, zeros, pixels);
                        routine_.convolve(pixels.data(), weights, channels_,
                                          patches_.target(run, i, epilogue_.target()));
                      }
                      patches_.run_rest(epilogue_, run, 0, channels_,
                                        epilogue_scratch_.in(scratch, worker));
                    }
                  });
  }

 private:
  Epilogue epilogue_;
  const DepthwisePatch routine_;
  const int64_t kernel_;
  const int64_t channels_;
  Patches patches_;
  const std::unique_ptr<Kernel> general_;

  bool suits_ = false;
  int workers_ = 1;
  int64_t block_patches_ = 0;
  ScratchPart<float> zeros_;
  ScratchPart<std::byte> epilogue_scratch_;
};

}  // namespace

std::unique_ptr<Kernel> with_depthwise_patches(const KernelRequest& request, Isa isa,
                                               std::unique_ptr<Kernel> general) {
  const Attributes& attributes = request.op.attributes;
  const Ints& kernel = attributes.ints("kernel");
  const Ints ones{1, 1};
  const int64_t channels = attributes.integer("channels");
  if (attributes.text("weights") != "plain" || attributes.integer("groups") != channels ||
      channels < kPanel || attributes.ints("strides") != ones ||
      attributes.ints("dilations") != ones || kernel[0] != kernel[1]) {
    return general;
  }
  const DepthwisePatch routine = depthwise_patch(kernel[0], isa);
  if (!routine.convolve) return general;
  return std::make_unique<DepthwisePatchKernel>(request, isa, routine, std::move(general));
}

}  // namespace oarlock::cpu::gemm
