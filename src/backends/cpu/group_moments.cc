// The threads measure the channels of chunks of pixels in float32, each about a pivot of its own.
// Those sums are then merged, over the chunks and the channels of each group, in float64.
#include <cmath>

#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/normalize_loops.h"
#include "backends/reference/image.h"
#include "base/math.h"

namespace oarlock::cpu {
namespace {

class GroupMomentsKernel final : public CpuKernel {
 public:
  GroupMomentsKernel(const Attributes& attributes, Isa isa)
      : CpuKernel("group_moments"),
        loops_(normalize_loops(isa)),
        groups_(attributes.integer("groups")),
        epsilon_(attributes.number("epsilon")) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& x = shapes.inputs[0];
    pixels_ = x.count(1, x.rank() - 1);
    channels_ = x.dim(-1);
    chunks_ = ceil_div(pixels_, kChunkPixels);
    const auto elements = static_cast<double>(x.count());
    const int64_t measurements = x.dim(0) * chunks_ * channels_;
    measure_split_ = WorkSplit(x.dim(0) * chunks_, elements * 0.08, shapes.threads);
    merge_split_ =
        WorkSplit(x.dim(0) * groups_, 1.5 * static_cast<double>(measurements), shapes.threads);
    return {3 * measurements * sizeof(float), 4 * elements,
            measure_split_.workers() > 1 || merge_split_.workers() > 1};
  }

  void run(const KernelArgs& args) override {
    measure_split_.run(args.parallel, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t chunk = item % chunks_;
        const int64_t pixel = item / chunks_ * pixels_ + chunk * kChunkPixels;
        loops_.measure_columns(args.in<float>(0) + pixel * channels_,
                               {pixels_of(chunk), channels_, channels_}, true,
                               table_at(args, item, 0));
      }
    });
    const int64_t members = channels_ / groups_;
    merge_split_.run(args.parallel, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t item = begin; item < end; ++item) {
        const auto [mean, variance] =
            merge(args, item / groups_, item % groups_ * members, members);
        std::fill_n(args.out<float>(0) + item * members, members, static_cast<float>(mean));
        std::fill_n(args.out<float>(1) + item * members, members,
                    static_cast<float>(1 / std::sqrt(variance + epsilon_)));
      }
    });
  }

 private:
  static constexpr int64_t kChunkPixels = 128;

  int64_t pixels_of(int64_t chunk) const {
    return std::min(kChunkPixels, pixels_ - chunk * kChunkPixels);
  }

  // `chunk` counts through all images.
  ColumnTable table_at(const KernelArgs& args, int64_t chunk, int64_t channel) const {
    float* start = args.scratch.host<float>() + chunk * 3 * channels_ + channel;
    return {start, start + channels_, start + 2 * channels_};
  }

  reference::Moments merge(const KernelArgs& args, int64_t image, int64_t first,
                           int64_t members) const {
    if (pixels_ == 0) return {NAN, NAN};
    const double pivot = *table_at(args, image * chunks_, first).pivots;
    double sum = 0;
    double squares = 0;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      const ColumnTable part = table_at(args, image * chunks_ + chunk, first);
      const auto pixels = static_cast<double>(pixels_of(chunk));
      for (int64_t c = 0; c < members; ++c) {
        const double gap = part.pivots[c] - pivot;
        const double own = part.first[c] + pixels * gap;
        sum += own;
        squares += part.second[c] + gap * (part.first[c] + own);
      }
    }
    const auto count = static_cast<double>(pixels_ * members);
    const double shift = sum / count;
    const double variance = std::max(squares / count - shift * shift, 0.0);
    // Beyond these bounds squares have overflowed, or underflowed enough to matter.
    if (variance + epsilon_ > 1e-30 && variance < 1e30) return {pivot + shift, variance};
    return reference::moments_of(args.in<float>(0) + image * pixels_ * channels_ + first, pixels_,
                                 members, channels_);
  }

  const NormalizeLoops& loops_;
  const int64_t groups_;
  const double epsilon_;
  int64_t pixels_ = 0;
  int64_t channels_ = 0;
  int64_t chunks_ = 0;
  WorkSplit measure_split_;
  WorkSplit merge_split_;
};

}  // namespace

std::unique_ptr<Kernel> create_group_moments(const KernelRequest& request, Isa isa) {
  return std::make_unique<GroupMomentsKernel>(request.op.attributes, isa);
}

}  // namespace oarlock::cpu
