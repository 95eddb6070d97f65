#include "backends/gpu/kernels/launcher.h"

#include <algorithm>
#include <utility>

#include "base/element.h"
#include "base/math.h"

namespace oarlock::gpu {
namespace {

// Fewer axes share one build.
constexpr int kUsualAxes = 6;
// Some drivers count a launch's threads in 32 bits, so a larger grid takes several launches.
constexpr int64_t kMostGroups = int64_t{1} << 22;
// Enough for every source with the usual axes.
constexpr size_t kUsualIntegers = 128;

}  // namespace

Launcher::Launcher(Builder& builder, Source source)
    : builder_(builder), source_(std::move(source)) {
  reserve_axes(kUsualAxes);
  integers_.reserve(kUsualIntegers);
}

void Launcher::reserve_axes(int axes) {
  if (axes <= axes_) return;
  function_ = builder_.build(source_.text(builder_.capabilities(), axes));
  axes_ = axes;
}

Launcher& Launcher::start(int64_t groups) {
  groups_ = groups;
  integers_.assign(1, 0);
  return *this;
}

Launcher& Launcher::start_items(int64_t items) {
  return start(ceil_div(items, group_threads(builder_.capabilities()))).add({items});
}

Launcher& Launcher::add(std::span<const int64_t> values) {
  integers_.insert(integers_.end(), values.begin(), values.end());
  return *this;
}

Launcher& Launcher::add(const Nest& nest) {
  OARLOCK_ASSERT(nest.rank() <= axes_);
  integers_.push_back(nest.rank());
  for (int axis = 0; axis < axes_; ++axis) {
    integers_.push_back(nest.size(axis));
    for (size_t i = 0; i < nest.operands(); ++i) integers_.push_back(nest.stride(axis, i));
  }
  return *this;
}

void Launcher::launch(const KernelArgs& args, std::span<const BufferSlice> buffers,
                      const char* fault_message) {
  OARLOCK_ASSERT(args.queue && buffers.size() == source_.buffer_count());
  Buffers present(buffers);
  for (BufferSlice& slice : present) {
    // It is unused or empty, so any buffer will do.
    if (!slice.buffer || slice.offset >= slice.buffer->size()) slice = args.outputs[0];
  }
  const auto threads = static_cast<uint32_t>(group_threads(builder_.capabilities()));
  for (int64_t first = 0; first < groups_; first += kMostGroups) {
    integers_[0] = first;
    const auto groups = static_cast<uint32_t>(std::min(groups_ - first, kMostGroups));
    static_cast<LaunchQueue*>(args.queue)
        ->launch({.function = *function_,
                  .groups = {groups, 1, 1},
                  .threads = {threads, 1, 1},
                  .buffers = present,
                  .written = source_.written(),
                  .integers = integers_,
                  .fault_message = fault_message});
  }
}

void Launcher::launch_on_operands(const KernelArgs& args, const char* fault_message) {
  Buffers buffers(args.inputs);
  for (const BufferSlice& output : args.outputs) buffers.push_back(output);
  launch(args, buffers, fault_message);
}

int64_t bits_of(DType dtype, double value) {
  int64_t bits = 0;
  store_double(dtype, &bits, value);
  return bits;
}

}  // namespace oarlock::gpu
