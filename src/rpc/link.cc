#include "rpc/link.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

namespace oarlock::rpc {

int silence_seconds() {
  int seconds = 10;
  if (const char* variable = std::getenv("OARLOCK_RPC_SILENCE")) {
    const std::string_view text = variable;
    std::from_chars(text.data(), text.data() + text.size(), seconds);
  }
  // Two intervals may pass before the first heartbeat.
  return std::clamp(seconds, 3, 100'000'000);
}

bool send_some(Stream& stream, Packet& packet) {
  std::array<ByteSpan, Stream::kMostParts> parts;
  bool has_sent = false;
  while (!packet.is_sent()) {
    const size_t sent = stream.try_gather(std::span(parts).first(packet.unsent(parts)));
    if (sent == 0) break;
    packet.mark_sent(sent);
    has_sent = true;
  }
  return has_sent;
}

void sleep_on(std::span<pollfd> entries, Clock::time_point deadline) {
  using std::chrono::milliseconds;
  const auto left = std::chrono::ceil<milliseconds>(deadline - Clock::now());
  const milliseconds timeout = std::clamp(left, milliseconds(0), milliseconds(3'600'000));
  poll(entries.data(), entries.size(), static_cast<int>(timeout.count()));
}

bool Poller::spin(FunctionRef<bool()> attempt) {
  constexpr std::chrono::microseconds kLongestSpin{100};
  constexpr int kHighestPenalty = 127;
  if (waits_to_skip_ > 0) {
    --waits_to_skip_;
    return false;
  }
  for (const Clock::time_point end = Clock::now() + kLongestSpin; Clock::now() < end;) {
    if (!attempt()) continue;
    penalty_ /= 2;
    return true;
  }
  penalty_ = std::min(2 * penalty_ + 1, kHighestPenalty);
  waits_to_skip_ = penalty_;
  return false;
}

void Poller::wait(std::span<pollfd> entries, Clock::time_point deadline) {
  if (!spin([entries] { return poll(entries.data(), entries.size(), 0) != 0; }))
    sleep_on(entries, deadline);
}

}  // namespace oarlock::rpc
