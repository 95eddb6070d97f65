// A GPU of a test's own, and small kernels to drive its queue with.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <filesystem>
#include <functional>

#include "backends/gpu/device/gpu_device.h"
#include "backends/gpu/device/platform.h"

namespace oarlock::test {

// Sets an environment variable while it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  std::filesystem::path path;
};

// out[i] = in[i] + addend, over int32. A negative input is a fault.
std::string add_source(gpu::Dialect dialect);

// Steps for a queue, as the VM would make them. Each is of the node "stepN".
class Steps {
 public:
  explicit Steps(gpu::GpuDevice& device) : device_(device) {}

  // `flops` is only what the kernel claims to cost. `before` is called when it is run.
  Steps& add(BufferSlice in, BufferSlice out, int64_t count, int64_t addend, double flops = 0,
             std::function<void()> before = {});
  Steps& copy(BufferSlice source, BufferSlice target, int64_t count);
  // The test fails if the vendor's library declines.
  Steps& multiply(const gpu::Product& product);

  // They wait for the event, and throw its error.
  void submit(Queue& queue, const RunOptions& options = {}, Tracer* tracer = nullptr);

 private:
  struct Operands {
    Step step;
    std::vector<BufferSlice> slices;  // The last is the output.
    std::vector<Layout> layouts;
  };

  Steps& push(std::unique_ptr<Kernel> kernel, Operands operands, double flops);

  gpu::GpuDevice& device_;
  std::deque<Operands> operands_;
  std::vector<Dispatch> dispatches_;
  std::vector<std::string> names_;
};

void transfer(Queue& queue, const std::vector<Transfer>& transfers);
void drain(Queue& queue, const std::vector<Transfer>& downloads = {});

template <class T>
Ref<Buffer> borrow(std::vector<T>& values) {
  return Buffer::borrow(values.data(), values.size() * sizeof(T));
}

template <class T>
Ref<Buffer> upload(gpu::GpuDevice& device, const std::vector<T>& values) {
  return device.upload_constant(std::as_bytes(std::span(values)));
}

template <class T = int32_t>
std::vector<T> download(gpu::GpuDevice& device, const Buffer& buffer, size_t count,
                        size_t first = 0) {
  std::vector<T> values(count);
  device.read(buffer, first * sizeof(T), std::as_writable_bytes(std::span(values)));
  return values;
}

// first, first + 1, ...
std::vector<int32_t> counting(size_t count, int32_t first = 0);

}  // namespace oarlock::test
