#include "tests/api/mock_device.h"

#include <algorithm>
#include <cstring>
#include <ostream>

#include "backends/reference/reference.h"
#include "program/primitives/placement.h"

namespace oarlock::testing {

class MockDevice::Memory final : public Buffer {
 public:
  Memory(MockDevice& device, size_t size)
      : Buffer(device, size), device_(device.shared_from_this()), bytes_(Buffer::allocate(size)) {
    std::memset(bytes_->host(), 0xAB, size);
    device.held_ += size;
  }
  ~Memory() override { device_->held_ -= size(); }

  // The same memory, as the host's.
  static Tensor open(const MockDevice& device, const BufferSlice& slice,
                     const Layout& layout = {}) {
    OARLOCK_ASSERT(slice.buffer->space() == &device);
    return {layout, static_cast<const Memory*>(slice.buffer)->bytes_, slice.offset};
  }

 private:
  const std::shared_ptr<MockDevice> device_;
  const Ref<Buffer> bytes_;
};

class MockDevice::LazyQueue final : public Queue {
 public:
  explicit LazyQueue(MockDevice& device) : device_(device) {}

  void submit(const Submission& submission, Worker&, Event& done) noexcept override {
    const std::lock_guard lock(mutex_);
    ++device_.submissions;
    bool must_wait = false;
    for (const int32_t index : submission.order) {
      const Dispatch& dispatch = submission.dispatches[index];
      if (dispatch.is_empty) continue;
      if (dispatch.step->op.is(prim::kDeviceCopy)) {
        must_wait |=
            add({dispatch.inputs[0], dispatch.outputs[0], dispatch.shapes.inputs[0].bytes()});
      } else {
        add(dispatch);
      }
    }
    finish(must_wait, done);
  }

  void transfer(std::span<const Transfer> transfers, Event& done) noexcept override {
    const std::lock_guard lock(mutex_);
    bool must_wait = false;
    for (const Transfer& each : transfers) must_wait |= add(each);
    finish(must_wait, done);
  }

  void drain(std::span<const Transfer> downloads, Event& done) noexcept override {
    const std::lock_guard lock(mutex_);
    for (const Transfer& each : downloads) add(each);
    finish(true, done);
  }

 private:
  void enqueue(std::function<void()> work) {
    ++device_.unfinished;
    work_.push_back(std::move(work));
  }

  // True for a download.
  bool add(const Transfer& copy) {
    const size_t size = copy.bytes;
    if (copy.source.buffer->space()) {
      ++device_.downloads_;
      enqueue([source = Memory::open(device_, copy.source), target = copy.target.host(), size] {
        std::memcpy(target, source.data(), size);
      });
      return true;
    }
    ++device_.uploads_;
    enqueue(
        [bytes = std::vector(copy.source.host(), copy.source.host() + size),
         target = Memory::open(device_, copy.target)] { std::ranges::copy(bytes, target.data()); });
    return false;
  }

  void add(const Dispatch& dispatch) {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    for (size_t i = 0; i < dispatch.inputs.size(); ++i)
      inputs.push_back(Memory::open(device_, dispatch.inputs[i], dispatch.shapes.inputs[i]));
    for (const BufferSlice& output : dispatch.outputs)
      outputs.push_back(Memory::open(device_, output));
    enqueue([op = dispatch.step->op, inputs, outputs,
             dims = Ints(dispatch.shapes.dims.begin(), dispatch.shapes.dims.end())] {
      const std::vector<Tensor> results = reference::evaluate(op, inputs, dims);
      for (size_t i = 0; i < results.size(); ++i)
        std::memcpy(outputs[i].data(), results[i].data(), results[i].layout.bytes());
    });
  }

  void finish(bool must_wait, Event& done) {
    if (!must_wait) return done.complete();
    ++device_.waits_;
    device_.stream_.submit(make_task([this, &done] {
      const std::optional<Error> error = run_all();
      error ? done.fail(*error) : done.complete();
    }));
  }

  std::optional<Error> run_all() {
    const std::lock_guard lock(mutex_);
    std::optional<Error> first_error;
    for (const auto& work : std::exchange(work_, {})) {
      try {
        work();
      } catch (const Error& error) {
        if (!first_error) first_error = error;
      }
      --device_.unfinished;
    }
    return first_error;
  }

  MockDevice& device_;
  std::mutex mutex_;
  std::vector<std::function<void()>> work_;
};

MockDevice::Counts MockDevice::take_counts() {
  return {uploads_.exchange(0), downloads_.exchange(0), waits_.exchange(0), blocking_.exchange(0)};
}

std::unique_ptr<Kernel> MockDevice::create_kernel(const KernelRequest&) const {
  struct RunByTheQueue final : Kernel {
    std::string_view backend() const override { return "mock"; }
    std::string_view name() const override { return "mock"; }
    KernelPlan prepare(const KernelShapes&) override { return {}; }
    void run(const KernelArgs&) override { fail(ErrorKind::kInternal, "on the wrong queue"); }
  };
  return std::make_unique<RunByTheQueue>();
}

std::unique_ptr<Queue> MockDevice::create_queue(int) { return std::make_unique<LazyQueue>(*this); }

Ref<Buffer> MockDevice::allocate(size_t size) {
  if (held_ + size > capacity) fail_to_allocate(size);
  return Ref<Buffer>(new Memory(*this, size));
}

void MockDevice::write(Buffer& target, size_t offset, std::span<const std::byte> bytes) {
  ++blocking_;
  std::ranges::copy(bytes, Memory::open(*this, {&target, offset}).data());
}

void MockDevice::read(const Buffer& source, size_t offset, std::span<std::byte> bytes) {
  ++blocking_;
  std::copy_n(Memory::open(*this, {const_cast<Buffer*>(&source), offset}).data(), bytes.size(),
              bytes.begin());
}

std::ostream& operator<<(std::ostream& out, const MockDevice::Counts& counts) {
  return out << fmt::format("{} up, {} down, {} waits, {} blocking", counts.uploads,
                            counts.downloads, counts.waits, counts.blocking);
}

}  // namespace oarlock::testing
