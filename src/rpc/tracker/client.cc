#include "rpc/tracker/client.h"

#include <map>

#include "base/text.h"
#include "rpc/tracker/link.h"

namespace oarlock::rpc {
namespace {

using tracker::Link;
using tracker::quoted_text;
using tracker::Summary;

constexpr double kPingSeconds = 2;
// A server that is on offer but cannot be reached from here would be tried for ever.
constexpr int kTriesPerServer = 5;
constexpr size_t kKeysToName = 32;

// The ticket, or the state of the farm if the deadline comes first. Pings tell a tracker with
// nothing to give from one that is frozen. Replies come in order, so a ticket that is free at once
// wins even against a deadline that has passed.
std::variant<Ticket, Summary> await_ticket(const LeaseRequest& request,
                                           Clock::time_point deadline) {
  Link link(request.tracker, request.security, {.check = request.check});
  link.send(tracker::want_request({request.key, request.priority}));
  while (true) {
    if (!link.has_reply_by(std::min(deadline, seconds_from_now(kPingSeconds)))) {
      link.send(Clock::now() < deadline ? tracker::kPingRequest : tracker::kSummaryRequest);
    }
    tracker::Reply reply = link.receive();
    if (auto* summary = std::get_if<Summary>(&reply)) return std::move(*summary);
    if (!std::holds_alternative<tracker::Done>(reply)) return link.expect<Ticket>(std::move(reply));
  }
}

std::string describe_keys(const Summary& summary) {
  std::vector<std::string> keys;
  for (const auto& [key, servers] : summary.servers_by_key()) {
    if (servers == 0) continue;
    const auto queue = summary.queues.find(key);
    const size_t free = queue == summary.queues.end() ? 0 : queue->second.free;
    keys.push_back(fmt::format("{} ({} of {} free)", quoted_text(key), free, servers));
  }
  if (keys.empty()) return "has no servers";
  if (const size_t count = keys.size(); count > kKeysToName) {
    keys.resize(kKeysToName);
    keys.push_back(fmt::format("and {} more", count - kKeysToName));
  }
  return "has the keys " + join(keys);
}

}  // namespace

void lease_server(const LeaseRequest& request, const std::function<void(const Ticket&)>& redeem) {
  const Clock::time_point deadline =
      request.timeout ? seconds_from_now(*request.timeout) : Clock::time_point::max();
  std::map<std::string, int> failures;
  std::string last_failure;
  while (true) {
    const std::variant<Ticket, Summary> outcome = await_ticket(request, deadline);
    if (const auto* summary = std::get_if<Summary>(&outcome)) {
      fail(ErrorKind::kTimeout,
           "no server with the key {} was free within {} s. The tracker at {} {}{}",
           quoted_text(request.key), request.timeout.value_or(0), request.tracker.text(),
           describe_keys(*summary), last_failure);
    }
    const auto& ticket = std::get<Ticket>(outcome);
    try {
      return redeem(ticket);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kRpc) throw;
      if (++failures[ticket.address.text()] == kTriesPerServer) {
        throw error.within(fmt::format("{} tickets for a server with the key {} were of no use",
                                       kTriesPerServer, quoted_text(request.key)));
      }
      last_failure = fmt::format(". One that it offered was of no use: {}", error.what());
    }
  }
}

Summary tracker_summary(const Address& address, const Security& security,
                        const Patience& patience) {
  return Link(address, security, patience).ask<Summary>(tracker::kSummaryRequest);
}

}  // namespace oarlock::rpc
