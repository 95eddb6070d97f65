// Pairs the tickets that servers offer with the clients that want one. It knows nothing of sockets
// or of time, and belongs to one thread.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "rpc/tracker/protocol.h"

namespace oarlock::rpc::tracker {

// Names a connection.
using PeerId = uint64_t;

struct QueueLimits {
  // Offers and requests that have found no partner yet.
  size_t entries_per_peer = 4096;
  size_t entries = 100'000;
  // A key stays in the summary after its last server and waiter have gone, as TVM's clients
  // expect, but only this many of the most recent do.
  size_t abandoned_keys = 64;
};

struct Match {
  PeerId client = 0;
  Ticket ticket;
};

class Matchmaker {
 public:
  explicit Matchmaker(QueueLimits limits = {}) : limits_(limits) {}

  // Offers go in order of arrival; requests by descending priority, and then by arrival. Passing a
  // limit is an RPC error that changes nothing.
  std::optional<Match> offer(PeerId server, const std::string& key, Ticket ticket);
  std::optional<Match> request(PeerId client, const std::string& key, int64_t priority);
  // Withdraws all its offers and requests.
  void remove(PeerId peer);

  // The match keys of its offers that have not been handed out.
  PendingKeys pending_keys(PeerId server) const;
  QueueSummary summary() const;

 private:
  // Entries are numbered as they arrive.
  using Arrival = uint64_t;

  struct Rank {
    int64_t priority = 0;
    Arrival arrival = 0;
    bool operator<(const Rank& other) const {
      return priority != other.priority ? priority > other.priority : arrival < other.arrival;
    }
  };

  struct Offer {
    PeerId server = 0;
    Ticket ticket;
  };

  struct Queue {
    std::string key;
    std::map<Arrival, Offer> offers;  // Empty if there are requests, and the other way round.
    std::map<Rank, PeerId> requests;
    size_t servers = 0;  // Peers whose latest offer was here, though it may have been taken.
    std::optional<std::list<Queue*>::iterator> place_among_abandoned;
  };

  struct Entry {
    Queue* queue = nullptr;
    std::optional<int64_t> priority;  // Of a request.
  };

  struct Peer {
    std::map<Arrival, Entry> entries;
    Queue* home = nullptr;
  };

  void check_room(PeerId peer) const;
  Queue& open(const std::string& key);
  void retire_if_abandoned(Queue& queue);
  void move_home(Peer& peer, Queue* queue);
  void forget_entry(PeerId peer, Arrival arrival);

  QueueLimits limits_;
  std::unordered_map<std::string, Queue> queues_;
  std::unordered_map<PeerId, Peer> peers_;
  std::list<Queue*> abandoned_;  // Oldest first.
  size_t entries_ = 0;
  Arrival next_arrival_ = 0;
};

}  // namespace oarlock::rpc::tracker
