// The work that is in flight on three streams: kernels, uploads and downloads. It goes out in
// batches. A batch waits for those on other streams that touch the same memory, and for no others,
// and holds on to its buffers until the device is done with it. Not thread-safe.
#pragma once

#include <list>
#include <mutex>
#include <optional>

#include "backends/gpu/device/driver.h"

namespace oarlock::gpu {

enum class Lane : uint8_t { kCompute, kUpload, kDownload };

class Pipeline {
 public:
  Pipeline(Driver& driver, MemorySpace& space, Allocator& staging);
  // Waits for what is in flight.
  ~Pipeline();

  // Kernels collect in an open batch. `fault` is device memory for one Fault.
  void set_fault_buffer(Ref<Buffer> fault) { fault_ = std::move(fault); }
  // Declares the memory and the cost of the launches that follow, and the node to blame for them.
  // Without it they are taken to use the whole of each buffer.
  void begin_dispatch(const Dispatch& dispatch, Buffer* scratch);
  void end_dispatch() { dispatch_ = nullptr; }
  void launch(const Launch& launch);
  bool multiply(const Product& product);
  bool is_batch_full() const;
  // Sends the open batch off.
  void flush();
  // Drops it instead.
  void discard();

  // Sends off one piece of a transfer, from byte `done` on, and gives its size. An upload has read
  // its source by then. A download writes its target when it is collected.
  size_t copy(const Transfer& transfer, size_t done);

  // Whether the host may run further ahead.
  bool has_room(Lane lane) const;
  // Batches are numbered from 1 in each lane, and are collected in that order.
  uint64_t sent(Lane lane) const { return track(lane).sent; }
  uint64_t collected(Lane lane) const { return sent(lane) - track(lane).batches.size(); }
  // A lane that has work in flight, if there is one.
  std::optional<Lane> busy_lane() const;

  // Retires what the device has finished.
  void collect();
  // Waits for the oldest batch of a lane, if any, and collects. `lock` is released meanwhile.
  void wait(Lane lane, std::unique_lock<std::mutex>* lock = nullptr);
  // For all that has been sent so far.
  void wait_for_all(std::unique_lock<std::mutex>* lock = nullptr);
  // Calls `send`, waits for everything even if that throws, and throws the first failure.
  void complete(FunctionRef<void()> send);

  // The first fault or device failure in collected work.
  const std::optional<Error>& failure() const { return failure_; }
  // Also forgets it. Nothing is in flight.
  std::optional<Error> take_failure();

  // While it is on, batches are timed by the device's clock.
  void set_timed(bool is_timed) { is_timed_ = is_timed; }
  // Of the timed batches collected since the last call.
  int64_t take_nanoseconds() { return std::exchange(nanoseconds_, 0); }

 private:
  struct Access {
    Ref<Buffer> buffer;
    size_t begin, end;
    bool is_write;
  };

  struct FaultSite {
    const char* message = nullptr;
    std::string node;
  };

  // Reused, so that a steady state allocates nothing.
  struct Batch {
    std::vector<Access> accesses;
    double seconds = 0;            // A rough estimate.
    std::vector<FaultSite> sites;  // By tag, from 1. Only the first `site_count` are current.
    size_t site_count = 0;
    Ref<Buffer> staging;          // What is copied, or the Fault as these kernels left it.
    std::span<std::byte> target;  // Of a download.
    uint64_t after_kernels = 0;   // The last batch of kernels that it waits for.
    std::unique_ptr<Marker> end, timed_start, timed_end;
    bool is_timed = false;
    bool is_lost = false;  // Sending it failed, and its stream has been waited for.
    int watchers = 0;      // Threads that are waiting on `end`, outside the lock.
  };

  struct Track {
    std::unique_ptr<Stream> stream;
    std::list<Batch> batches;
    uint64_t sent = 0;
  };

  Track& track(Lane lane) { return tracks_[static_cast<size_t>(lane)]; }
  const Track& track(Lane lane) const { return tracks_[static_cast<size_t>(lane)]; }
  Stream& stream(Lane lane);
  Batch& open_batch();
  void touch(Buffer* buffer, size_t begin, size_t end, bool is_write);
  Command& add_command(std::span<const BufferSlice> buffers, uint32_t written);
  bool conflict(const Batch& a, const Batch& b) const;
  void order_after_others(Lane lane, Batch& batch);
  // Sends the open batch, whose work `enqueue` puts on the stream.
  void send(Lane lane, FunctionRef<void(Stream&, Batch&)> enqueue);
  bool has_finished(const Batch& batch);
  void read_results(const Batch& batch);
  void recycle_first(std::list<Batch>& batches);

  Driver& driver_;
  MemorySpace& space_;
  Allocator& staging_;
  std::array<Track, 3> tracks_;
  std::list<Batch> open_;  // One at most.
  std::list<Batch> spare_;
  CommandList commands_;  // Of the open batch.
  const Dispatch* dispatch_ = nullptr;
  Ref<Buffer> fault_;
  bool is_fault_clear_ = false;
  std::optional<Error> failure_;
  bool is_timed_ = false;
  int64_t nanoseconds_ = 0;
};

inline Lane lane_of(const Transfer& transfer) {
  return transfer.source.buffer->space() ? Lane::kDownload : Lane::kUpload;
}

}  // namespace oarlock::gpu
