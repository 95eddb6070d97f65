#include "runtime/vm/profiler.h"

#include "base/text.h"
#include "program/primitives/placement.h"
#include "runtime/sched/clock.h"

namespace oarlock {
namespace {

constexpr size_t kMostSpans = 1'000'000;

double seconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) * 1e-9; }

// True if they differ from those remembered.
bool remember_shapes(const KernelShapes& shapes, std::vector<Shape>& remembered) {
  bool differ = remembered.empty();
  remembered.resize(shapes.inputs.size() + shapes.outputs.size());
  auto next = remembered.begin();
  for (const auto layouts : {shapes.inputs, shapes.outputs}) {
    for (const Layout& layout : layouts)
      differ |= std::exchange(*next++, layout.shape) != layout.shape;
  }
  return differ;
}

std::string shapes_text(std::span<const Layout> layouts) {
  return join(layouts, " ", [](const Layout& layout) { return to_string(layout.shape); });
}

}  // namespace

Profiler::Profiler(const Environment& environment)
    : environment_(environment), origin_ns_(now_ns()) {
  threads_[std::this_thread::get_id()] = 0;
}

int Profiler::kernel_index(const Dispatch& dispatch) {
  const auto [entry, is_new] = kernels_.try_emplace(dispatch.step, profile_.kernels.size());
  if (is_new) {
    KernelProfile& kernel = profile_.kernels.emplace_back();
    const bool is_copy = dispatch.step->op.is(prim::kDeviceCopy);
    kernel.kernel = is_copy ? prim::kDeviceCopy.name : dispatch.kernel->name();
    kernel.backend = dispatch.kernel->backend();
    kernel.device = environment_.devices[dispatch.step->device]->name();
    for (const int32_t source : dispatch.step->sources)
      kernel.nodes.push_back((*dispatch.source_names)[source]);
    last_shapes_.emplace_back();
  }
  return entry->second;
}

void Profiler::add_span(int kernel, bool helping, int64_t start_ns, double duration) {
  const int thread =
      threads_.try_emplace(std::this_thread::get_id(), threads_.size()).first->second;
  if (profile_.spans.size() < kMostSpans)
    profile_.spans.push_back({kernel, thread, helping, seconds(start_ns - origin_ns_), duration});
}

void Profiler::record_transfer(int32_t device, bool is_upload, size_t bytes, int64_t start_ns) {
  const double duration = seconds(now_ns() - start_ns);
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = transfers_.try_emplace({device, is_upload}, profile_.kernels.size());
  if (is_new) {
    const std::string name(environment_.devices[device]->name());
    profile_.kernels.push_back(
        {is_upload ? "upload" : "download", name.substr(0, name.find(':')), name});
    last_shapes_.emplace_back();
  }
  add_span(entry->second, false, start_ns, duration);
  KernelProfile& row = profile_.kernels[entry->second];
  ++row.calls;
  row.seconds += duration;
  row.bytes += static_cast<double>(bytes);
}

void Profiler::record(const Dispatch& dispatch, int64_t start_ns, bool helping) {
  const double duration = seconds(now_ns() - start_ns);
  const std::lock_guard lock(mutex_);
  const int index = kernel_index(dispatch);
  add_span(index, helping, start_ns, duration);
  if (helping) return;
  KernelProfile& kernel = profile_.kernels[index];
  ++kernel.calls;
  kernel.seconds += duration;
  kernel.flops += dispatch.plan.flops;
  kernel.bytes += dispatch.step->op.is(prim::kDeviceCopy)
                      ? static_cast<double>(dispatch.shapes.outputs[0].bytes())
                      : dispatch.bytes_moved();
  if (remember_shapes(dispatch.shapes, last_shapes_[index])) {
    kernel.shapes =
        shapes_text(dispatch.shapes.inputs) + " -> " + shapes_text(dispatch.shapes.outputs);
  }
}

Profile Profiler::finish(int runs) {
  profile_.runs = runs;
  profile_.threads = environment_.threads;
  profile_.seconds = seconds(now_ns() - origin_ns_);
  return std::move(profile_);
}

}  // namespace oarlock
