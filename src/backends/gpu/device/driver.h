// All that differs between OpenCL and CUDA on the host. Failing is a device error.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backends/gpu/device/commands.h"

namespace oarlock::gpu {

struct DriverInfo {
  Capabilities capabilities;
  // Everything besides the source that a binary depends on: device, driver, compiler and options.
  std::string binary_key;
  size_t memory_bytes = 0;
  size_t largest_allocation = 0;
  bool is_cpu = false;
  // Whether one stream may write to part of an allocation while another stream uses another part.
  bool shares_allocations = false;
  // Only if handles are addresses that other libraries can use.
  std::optional<MemorySpace::DlpackDevice> dlpack_device;
};

struct Allocation {
  Handle handle = 0;          // 0 if there was no room.
  std::byte* host = nullptr;  // Of staging memory.
};

enum class MemoryKind : uint8_t {
  kDevice,
  kStaging,  // Host memory that the device can copy to and from while the host does other things.
};

// A point in a stream. Several threads may look at it, but not while it is being recorded.
class Marker {
 public:
  virtual ~Marker() = default;

  // Both throw if the work before it has failed.
  virtual bool is_reached() const = 0;
  virtual void wait() const = 0;
  // By the device's clock, if it has one. Both markers are timed, and have been reached.
  virtual std::optional<int64_t> nanoseconds_since(const Marker& earlier) const = 0;
};

// Work that the device does in order. One thread at a time uses it, and only finish() waits.
class Stream {
 public:
  virtual ~Stream() = default;

  // Whether a command may ask for this, with no matrix further into its buffer than that.
  virtual bool can_multiply(const ProductShape& product, size_t furthest_offset) = 0;
  virtual void run(const CommandList& list) = 0;
  virtual void upload(Handle target, size_t offset, std::span<const std::byte> staging) = 0;
  virtual void download(Handle source, size_t offset, std::span<std::byte> staging) = 0;

  // Also makes sure that the device starts on what came before.
  virtual void record(Marker& marker) = 0;
  // Later work waits for the marker as it is now recorded.
  virtual void wait_for(const Marker& marker) = 0;
  virtual void finish() = 0;
};

struct Built {
  std::shared_ptr<const Function> function;
  std::string binary;  // Empty if the driver gives none.
};

// One device. Thread-safe, and outlives all that it makes.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual const DriverInfo& info() const = 0;

  virtual Allocation allocate(MemoryKind kind, size_t size) = 0;
  virtual void free(MemoryKind kind, const Allocation& allocation) noexcept = 0;
  // Checks another library's memory, and waits for that library's work on it. For DLPack devices.
  virtual void adopt(Handle /*address*/, size_t /*size*/) {}

  // The error holds the compiler's log.
  virtual Built compile(const std::string& source) = 0;
  // Null if the driver refuses it.
  virtual std::shared_ptr<const Function> load(const std::string& binary) = 0;

  virtual std::unique_ptr<Stream> create_stream() = 0;
  virtual std::unique_ptr<Marker> create_marker(bool is_timed) = 0;
};

}  // namespace oarlock::gpu
