#include "backends/cpu/bandwidth.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <future>
#include <vector>

#include "runtime/device/allocator.h"

namespace oarlock::cpu {
namespace {

constexpr size_t kBytes = size_t{1} << 30;  // Beyond the last cache.
constexpr size_t kLineBytes = 64;
constexpr size_t kAheadBytes = 512;

// A byte of each line, which brings in the whole.
unsigned read_streams(const unsigned char* bytes, size_t size, size_t streams) {
  const size_t length = (size - kAheadBytes) / streams / kLineBytes * kLineBytes;
  unsigned sum = 0;
  for (size_t at = 0; at < length; at += kLineBytes) {
    for (size_t stream = 0; stream < streams; ++stream) {
      __builtin_prefetch(bytes + stream * length + at + kAheadBytes);
      sum += bytes[stream * length + at];
    }
  }
  return sum;
}

}  // namespace

double read_bandwidth(int threads) {
  using Clock = std::chrono::steady_clock;
  const Ref<Buffer> buffer = HostAllocator().allocate(kBytes);
  std::memset(buffer->host(), 1, kBytes);
  const auto* bytes = reinterpret_cast<const unsigned char*>(buffer->host());
  const size_t share = kBytes / threads;
  double best = 0;
  for (const size_t streams : {1, 2, 4, 8, 2, 4, 8}) {
    const Clock::time_point start = Clock::now();
    std::vector<std::future<unsigned>> sums;
    for (int i = 0; i < threads; ++i)
      sums.push_back(
          std::async(std::launch::async, read_streams, bytes + i * share, share, streams));
    double lines = 0;
    for (std::future<unsigned>& sum : sums) lines += sum.get();
    const std::chrono::duration<double, std::nano> time = Clock::now() - start;
    best = std::max(best, lines * kLineBytes / time.count());
  }
  return best;
}

}  // namespace oarlock::cpu
