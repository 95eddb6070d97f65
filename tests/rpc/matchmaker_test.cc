#include "rpc/tracker/matchmaker.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "tests/expect_error.h"

namespace oarlock::rpc::tracker {
namespace {

Ticket ticket(std::string match_key) { return {{"127.0.0.1", 1}, std::move(match_key)}; }

TEST(Matchmaker, ServesByPriorityAndThenByArrival) {
  Matchmaker matchmaker;
  const int64_t priorities[] = {1, 5, INT64_MIN, 5, INT64_MAX, 1};
  for (PeerId client = 0; client < 6; ++client) {
    EXPECT_FALSE(matchmaker.request(client, "k", priorities[client]));
  }
  for (const PeerId expected : {4, 1, 3, 0, 5, 2}) {
    EXPECT_EQ(matchmaker.offer(9, "k", ticket("k:a")).value_or(Match{99}).client, expected);
  }
}

TEST(Matchmaker, KeepsOnlyTheLatestAbandonedKeysButEveryBusyServers) {
  Matchmaker matchmaker({.abandoned_keys = 2});
  matchmaker.offer(1, "busy", ticket("busy:a"));
  matchmaker.request(2, "busy", 1);
  for (int i = 0; i < 100; ++i) {
    matchmaker.request(3, std::to_string(i), 1);
    matchmaker.remove(3);
  }
  EXPECT_EQ(matchmaker.summary(), (QueueSummary{{"98", {}}, {"99", {}}, {"busy", {}}}));
}

TEST(Matchmaker, RefusesWhatPassesALimitAndStillMatches) {
  Matchmaker matchmaker({.entries_per_peer = 2, .entries = 3});
  matchmaker.request(1, "k", 1);
  matchmaker.request(1, "k", 1);
  EXPECT_ERROR(matchmaker.request(1, "other", 1), kRpc, "one connection may queue at most 2");
  matchmaker.request(2, "k", 1);
  EXPECT_ERROR(matchmaker.offer(3, "other", ticket("a")), kRpc, "hold 3 offers and requests");
  EXPECT_ERROR(matchmaker.request(3, std::string(257, 'k'), 1), kRpc, "at most 256 bytes");
  EXPECT_EQ(matchmaker.summary(), (QueueSummary{{"k", {0, 3}}}));
  EXPECT_TRUE(matchmaker.offer(3, "k", ticket("k:a")));
  EXPECT_FALSE(matchmaker.request(4, "k", 1));
}

// The same rules on one list.
class PlainMatchmaker {
 public:
  struct Entry {
    PeerId peer;
    std::string key;
    std::string match_key;  // Empty for a request.
    int64_t priority;
  };

  std::optional<std::pair<PeerId, std::string>> add(const Entry& entry) {
    auto best = entries.end();
    for (auto other = entries.begin(); other != entries.end(); ++other) {
      if (other->key != entry.key || other->match_key.empty() == entry.match_key.empty()) continue;
      if (best == entries.end() || other->priority > best->priority) best = other;
    }
    if (best == entries.end()) {
      entries.push_back(entry);
      return std::nullopt;
    }
    std::pair match(entry.match_key.empty() ? entry.peer : best->peer,
                    entry.match_key + best->match_key);
    entries.erase(best);
    return match;
  }

  std::vector<Entry> entries;
};

TEST(Matchmaker, AgreesWithAPlainOneOnRandomHistories) {
  std::mt19937 random(1);
  Matchmaker matchmaker({.abandoned_keys = 1});
  PlainMatchmaker plain;
  for (int step = 0; step < 20000; ++step) {
    const PeerId peer = random() % 8;
    const std::string key = std::to_string(random() % 4);
    if (random() % 4 == 0) {
      matchmaker.remove(peer);
      std::erase_if(plain.entries, [&](const auto& entry) { return entry.peer == peer; });
    } else {
      const bool is_offer = random() % 2 == 0;
      const PlainMatchmaker::Entry entry{peer, key, is_offer ? std::to_string(step) : "",
                                         is_offer ? 0 : static_cast<int64_t>(random() % 3)};
      const auto match = is_offer ? matchmaker.offer(peer, key, ticket(entry.match_key))
                                  : matchmaker.request(peer, key, entry.priority);
      ASSERT_EQ(
          match ? std::optional(std::pair(match->client, match->ticket.match_key)) : std::nullopt,
          plain.add(entry));
    }
    QueueSummary expected;
    PendingKeys pending;
    for (const auto& entry : plain.entries) {
      ++(entry.match_key.empty() ? expected[entry.key].pending : expected[entry.key].free);
      if (entry.peer == peer && !entry.match_key.empty()) pending.push_back(entry.match_key);
    }
    QueueSummary summary = matchmaker.summary();
    std::erase_if(summary, [](const auto& queue) { return queue.second == QueueCounts(); });
    ASSERT_EQ(summary, expected);
    ASSERT_EQ(matchmaker.pending_keys(peer), pending);
  }
}

}  // namespace
}  // namespace oarlock::rpc::tracker
