#include "backends/cuda/stream.h"

#include "backends/cuda/function.h"
#include "backends/cuda/graph_cache.h"
#include "runtime/sched/clock.h"

namespace oarlock::cuda {
namespace {

// Being woken by the driver takes tens of microseconds, which is as long as a small run.
constexpr int64_t kSpinNs = 200'000;

class Marker final : public gpu::Marker {
 public:
  Marker(Context context, bool is_timed) : context_(context) {
    const Current current(context_);
    const unsigned flags = is_timed ? 0 : kEventDisableTiming | kEventBlockingSync;
    event_ = {context_, get<EventId>(api().create_event, flags)};
  }

  EventId id() const { return event_.get(); }

  bool is_reached() const override {
    const Current current(context_);
    return query();
  }

  void wait() const override {
    const Current current(context_);
    for (const int64_t give_up = now_ns() + kSpinNs; now_ns() < give_up;) {
      if (query()) return;
    }
    call(api().await_event, id());
  }

  std::optional<int64_t> nanoseconds_since(const gpu::Marker& earlier) const override {
    const Current current(context_);
    const auto milliseconds =
        get<float>(api().elapsed_time, static_cast<const Marker&>(earlier).id(), id());
    return static_cast<int64_t>(milliseconds * 1e6);
  }

 private:
  bool query() const {
    const Status status = api().query_event(id());
    if (status != kNotReady) check("a kernel or a copy", status);
    return status == kSuccess;
  }

  Context context_;
  OwnedEvent event_;
};

class Stream final : public gpu::Stream {
 public:
  Stream(Context context, BlasLibrary& blas, bool uses_graphs)
      : context_(context), multiplier_(blas) {
    const Current current(context_);
    stream_ = {context_, get<StreamId>(api().create_stream, kStreamNonBlocking)};
    if (uses_graphs) graphs_.emplace(context_, multiplier_);
  }

  bool can_multiply(const gpu::ProductShape& product, size_t /*furthest_offset*/) override {
    const Current current(context_);
    return multiplier_.covers(product);
  }

  void run(const gpu::CommandList& list) override {
    const Current current(context_);
    if (ExecutableId graph = graphs_ ? graphs_->find(list) : nullptr)
      return call(api().launch_graph, graph, stream_.get());
    for (const gpu::Command& command : list.commands) {
      if (command.function) {
        KernelCall(list, command).launch(stream_.get());
      } else {
        multiplier_.enqueue(list, command, stream_.get());
      }
    }
  }

  void upload(gpu::Handle target, size_t offset, std::span<const std::byte> staging) override {
    const Current current(context_);
    call(api().upload, target + offset, staging.data(), staging.size(), stream_.get());
  }

  void download(gpu::Handle source, size_t offset, std::span<std::byte> staging) override {
    const Current current(context_);
    call(api().download, staging.data(), source + offset, staging.size(), stream_.get());
  }

  void record(gpu::Marker& marker) override {
    const Current current(context_);
    call(api().record_event, static_cast<Marker&>(marker).id(), stream_.get());
  }

  void wait_for(const gpu::Marker& marker) override {
    const Current current(context_);
    call(api().order_stream, stream_.get(), static_cast<const Marker&>(marker).id(), 0U);
  }

  void finish() override {
    const Current current(context_);
    call(api().finish_stream, stream_.get());
  }

 private:
  Context context_;
  OwnedStream stream_;
  Multiplier multiplier_;
  std::optional<GraphCache> graphs_;
};

}  // namespace

std::unique_ptr<gpu::Stream> create_stream(Context context, BlasLibrary& blas, bool uses_graphs) {
  return std::make_unique<Stream>(context, blas, uses_graphs);
}

std::unique_ptr<gpu::Marker> create_marker(Context context, bool is_timed) {
  return std::make_unique<Marker>(context, is_timed);
}

}  // namespace oarlock::cuda
