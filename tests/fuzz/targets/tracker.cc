// Messages for a tracker, one to a line, from three peers in turn. Whatever it makes of them, its
// replies must be ones that a client can read.
#include <deque>
#include <sstream>

#include "rpc/tracker/matchmaker.h"
#include "tests/fuzz/harness.h"

namespace oarlock::fuzz {
namespace {

using namespace rpc::tracker;

constexpr PeerId kPeers = 3;

struct Tracker {
  std::string reply_to(PeerId peer, const Request& request) {
    std::optional<Match> match;
    if (const auto* put = std::get_if<Put>(&request)) {
      rpc::Ticket ticket = put->ticket;
      if (ticket.address.host.empty()) ticket.address.host = "127.0.0.1";
      match = matchmaker.offer(peer, put->key, std::move(ticket));
    } else if (const auto* want = std::get_if<Want>(&request)) {
      match = matchmaker.request(peer, want->key, want->priority);
    } else if (const auto* update = std::get_if<UpdateInfo>(&request)) {
      if (update->is_server.value_or(false))
        servers.push_back(&records.emplace_back(update->members));
    } else if (std::holds_alternative<GetPendingKeys>(request)) {
      return pending_keys_reply(matchmaker.pending_keys(peer));
    } else if (std::holds_alternative<Stop>(request)) {
      matchmaker.remove(peer);
    }
    return match ? ticket_reply(match->ticket) : summary_reply(matchmaker.summary(), servers);
  }

  Matchmaker matchmaker{{.entries_per_peer = 4, .entries = 8, .abandoned_keys = 2}};
  std::deque<Record> records;
  std::vector<const Record*> servers;
};

}  // namespace

void try_input(std::string_view input) {
  Tracker tracker;
  std::istringstream lines{std::string(input)};
  PeerId turn = 0;
  for (std::string line; std::getline(lines, line); ++turn) {
    expect_clean([&] { parse_reply(line); });
    std::string reply;
    const bool has_replied = expect_clean(
        [&] { reply = tracker.reply_to(turn % kPeers, parse_request(line, "127.0.0.1")); });
    if (has_replied && !expect_clean([&] { parse_reply(reply); }))
      report_finding("a client cannot read " + reply);
  }
}

}  // namespace oarlock::fuzz
