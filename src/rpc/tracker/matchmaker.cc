#include "rpc/tracker/matchmaker.h"

#include <utility>

#include "base/error.h"

namespace oarlock::rpc::tracker {
namespace {

void check_length(const std::string& text, const char* what, size_t limit) {
  if (text.size() > limit) {
    fail(ErrorKind::kRpc, "{} has at most {} bytes, not {}", what, limit, text.size());
  }
}

}  // namespace

std::optional<Match> Matchmaker::offer(PeerId server, const std::string& key, Ticket ticket) {
  check_length(key, "a key", kMaxKeyBytes);
  check_length(ticket.match_key, "a match key", 2 * kMaxKeyBytes);
  check_length(ticket.address.host, "a host's name", kMaxKeyBytes);
  const auto found = queues_.find(key);
  if (found == queues_.end() || found->second.requests.empty()) check_room(server);

  Queue& queue = open(key);
  Peer& peer = peers_[server];
  move_home(peer, &queue);
  if (!queue.requests.empty()) {
    const auto [rank, client] = *queue.requests.begin();
    queue.requests.erase(queue.requests.begin());
    forget_entry(client, rank.arrival);
    return Match{client, std::move(ticket)};
  }
  const Arrival arrival = next_arrival_++;
  queue.offers.emplace_hint(queue.offers.end(), arrival, Offer{server, std::move(ticket)});
  peer.entries.emplace(arrival, Entry{&queue, std::nullopt});
  ++entries_;
  return std::nullopt;
}

std::optional<Match> Matchmaker::request(PeerId client, const std::string& key, int64_t priority) {
  check_length(key, "a key", kMaxKeyBytes);
  if (const auto found = queues_.find(key);
      found != queues_.end() && !found->second.offers.empty()) {
    Queue& queue = found->second;
    auto oldest = queue.offers.extract(queue.offers.begin());
    forget_entry(oldest.mapped().server, oldest.key());
    retire_if_abandoned(queue);
    return Match{client, std::move(oldest.mapped().ticket)};
  }
  check_room(client);
  Queue& queue = open(key);
  const Arrival arrival = next_arrival_++;
  queue.requests.emplace(Rank{priority, arrival}, client);
  peers_[client].entries.emplace(arrival, Entry{&queue, priority});
  ++entries_;
  return std::nullopt;
}

void Matchmaker::remove(PeerId peer) {
  auto removed = peers_.extract(peer);
  if (!removed) return;
  for (const auto& [arrival, entry] : removed.mapped().entries) {
    if (entry.priority) {
      entry.queue->requests.erase({*entry.priority, arrival});
    } else {
      entry.queue->offers.erase(arrival);
    }
    --entries_;
    retire_if_abandoned(*entry.queue);
  }
  move_home(removed.mapped(), nullptr);
}

PendingKeys Matchmaker::pending_keys(PeerId server) const {
  PendingKeys keys;
  const auto peer = peers_.find(server);
  if (peer == peers_.end()) return keys;
  for (const auto& [arrival, entry] : peer->second.entries) {
    if (!entry.priority) keys.push_back(entry.queue->offers.at(arrival).ticket.match_key);
  }
  return keys;
}

QueueSummary Matchmaker::summary() const {
  QueueSummary summary;
  for (const auto& [key, queue] : queues_) {
    summary[key] = {queue.offers.size(), queue.requests.size()};
  }
  return summary;
}

void Matchmaker::check_room(PeerId peer) const {
  if (entries_ >= limits_.entries) {
    fail(ErrorKind::kRpc, "its queues hold {} offers and requests, which is the limit", entries_);
  }
  const auto found = peers_.find(peer);
  if (found != peers_.end() && found->second.entries.size() >= limits_.entries_per_peer) {
    fail(ErrorKind::kRpc, "one connection may queue at most {} offers and requests",
         limits_.entries_per_peer);
  }
}

Matchmaker::Queue& Matchmaker::open(const std::string& key) {
  const auto [place, is_new] = queues_.try_emplace(key);
  Queue& queue = place->second;
  if (is_new) queue.key = key;
  if (const auto abandoned = std::exchange(queue.place_among_abandoned, std::nullopt)) {
    abandoned_.erase(*abandoned);
  }
  return queue;
}

void Matchmaker::retire_if_abandoned(Queue& queue) {
  if (queue.servers != 0 || !queue.offers.empty() || !queue.requests.empty()) return;
  queue.place_among_abandoned = abandoned_.insert(abandoned_.end(), &queue);
  if (abandoned_.size() > limits_.abandoned_keys) {
    queues_.erase(queues_.find(abandoned_.front()->key));
    abandoned_.pop_front();
  }
}

void Matchmaker::move_home(Peer& peer, Queue* queue) {
  if (queue) ++queue->servers;
  if (Queue* former = std::exchange(peer.home, queue)) {
    --former->servers;
    retire_if_abandoned(*former);
  }
}

void Matchmaker::forget_entry(PeerId peer, Arrival arrival) {
  peers_.at(peer).entries.erase(arrival);
  --entries_;
}

}  // namespace oarlock::rpc::tracker
