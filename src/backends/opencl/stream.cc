#include "backends/opencl/stream.h"

#include <limits>

#include "base/math.h"

namespace oarlock::opencl {
namespace {

using gpu::Command;
using gpu::CommandList;
using gpu::ProductShape;

class Marker final : public gpu::Marker {
 public:
  bool is_reached() const override {
    const auto status = query<Status>(api().event_info, event.get(), kEventStatus);
    if (status < 0) fail_call("a kernel or a copy", status);
    return status == kComplete;
  }

  void wait() const override {
    EventId id = event.get();
    call(api().wait, 1U, &id);
  }

  std::optional<int64_t> nanoseconds_since(const gpu::Marker& earlier) const override {
    const uint64_t start = static_cast<const Marker&>(earlier).time();
    const uint64_t end = time();
    if (start == 0 || end < start) return std::nullopt;
    return end - start;
  }

  OwnedEvent event;

 private:
  // 0 where the driver does not time markers.
  uint64_t time() const {
    uint64_t time = 0;
    api().event_time(event.get(), kProfilingEnd, sizeof(time), &time, nullptr);
    return time;
  }
};

// CLBlast's kernels index with int.
bool fits_int(const ProductShape& product, const ProductShape::Operand& matrix, int64_t start,
              int64_t rows, int64_t columns) {
  if (matrix.is_transposed) std::swap(rows, columns);
  const int64_t reach = saturating_add(saturating_mul(product.batch, matrix.batch_stride),
                                       saturating_mul(rows, matrix.leading));
  return matrix.leading >= columns && matrix.batch_stride >= 0 &&
         saturating_add(start, reach) < std::numeric_limits<int32_t>::max();
}

class Stream final : public gpu::Stream {
 public:
  Stream(Context context, DeviceId device, bool uses_clblast)
      : queue_(create(api().create_queue, context, device, kQueueProfiling)),
        uses_clblast_(uses_clblast) {}

  bool can_multiply(const ProductShape& p, size_t furthest_offset) override {
    const auto start = static_cast<int64_t>(furthest_offset / sizeof(float));
    return uses_clblast_ && p.dtype == DType::kFloat32 && !p.c.is_transposed &&
           fits_int(p, p.a, start, p.rows, p.depth) &&
           fits_int(p, p.b, start, p.depth, p.columns) &&
           fits_int(p, p.c, start, p.rows, p.columns) && blast_api();
  }

  void run(const CommandList& list) override {
    for (const Command& command : list.commands)
      command.function ? launch(list, command) : multiply(list, command);
  }

  void upload(gpu::Handle target, size_t offset, std::span<const std::byte> staging) override {
    call(api().write, queue_.get(), memory_of(target), 0U, offset, staging.size(), staging.data(),
         0U, nullptr, nullptr);
  }

  void download(gpu::Handle source, size_t offset, std::span<std::byte> staging) override {
    call(api().read, queue_.get(), memory_of(source), 0U, offset, staging.size(), staging.data(),
         0U, nullptr, nullptr);
  }

  void record(gpu::Marker& marker) override {
    EventId event = nullptr;
    call(api().marker, queue_.get(), 0U, nullptr, &event);
    static_cast<Marker&>(marker).event.reset(event);
    call(api().flush, queue_.get());
  }

  void wait_for(const gpu::Marker& marker) override {
    EventId event = static_cast<const Marker&>(marker).event.get();
    call(api().barrier, queue_.get(), 1U, &event, nullptr);
  }

  void finish() override { call(api().finish, queue_.get()); }

 private:
  void launch(const CommandList& list, const Command& command) {
    const auto& function = static_cast<const Function&>(*command.function);
    std::array<size_t, 3> global{};
    std::array<size_t, 3> local{};
    for (size_t axis = 0; axis < 3; ++axis) {
      local[axis] = command.threads[axis];
      global[axis] = local[axis] * command.groups[axis];
    }
    const std::lock_guard lock(function.arguments);
    uint32_t index = 0;
    const auto set = [&](size_t size, const void* value) {
      call(api().set_argument, function.kernel.get(), index++, size, value);
    };
    for (const gpu::Handle& buffer : list.buffers(command)) set(sizeof(buffer), &buffer);
    set(list.integers(command).size_bytes(), list.integers(command).data());
    set(sizeof(list.fault), &list.fault);
    call(api().launch, queue_.get(), function.kernel.get(), 3U, nullptr, global.data(),
         local.data(), 0U, nullptr, nullptr);
  }

  void multiply(const CommandList& list, const Command& command) {
    // CLBlast shares its kernels' programs between threads, and builds them at first use.
    static std::mutex one_at_a_time;
    const std::lock_guard lock(one_at_a_time);
    const ProductShape& p = command.product;
    const auto buffer = [&](int i) { return memory_of(list.buffers(command)[i]); };
    const auto start = [&](int i) { return list.integers(command)[i] / sizeof(float); };
    const int a_form = p.a.is_transposed ? kTransposed : kAsStored;
    const int b_form = p.b.is_transposed ? kTransposed : kAsStored;
    CommandQueue queue = queue_.get();
    if (p.batch == 1) {
      return call(blast_api()->gemm, kRowMajor, a_form, b_form, p.rows, p.columns, p.depth, 1.0F,
                  buffer(0), start(0), p.a.leading, buffer(1), start(1), p.b.leading, 0.0F,
                  buffer(2), start(2), p.c.leading, &queue, nullptr);
    }
    call(blast_api()->batched_gemm, kRowMajor, a_form, b_form, p.rows, p.columns, p.depth, 1.0F,
         buffer(0), start(0), p.a.leading, p.a.batch_stride, buffer(1), start(1), p.b.leading,
         p.b.batch_stride, 0.0F, buffer(2), start(2), p.c.leading, p.c.batch_stride, p.batch,
         &queue, nullptr);
  }

  const OwnedQueue queue_;
  const bool uses_clblast_;
};

}  // namespace

std::unique_ptr<gpu::Stream> create_stream(Context context, DeviceId device, bool uses_clblast) {
  return std::make_unique<Stream>(context, device, uses_clblast);
}

std::unique_ptr<gpu::Marker> create_marker() { return std::make_unique<Marker>(); }

}  // namespace oarlock::opencl
