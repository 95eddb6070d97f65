// TVM's tracker protocol: after a magic number each way, frames of a 32-bit size and JSON.
// These are pure functions. Text that they cannot read is an RPC error.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "rpc/address.h"

namespace oarlock::rpc {

// The right to one session on one server.
struct Ticket {
  Address address;
  std::string match_key;  // The key for that server's handshake.
};

}  // namespace oarlock::rpc

namespace oarlock::rpc::tracker {

constexpr uint32_t kMagic = 0x2F271;
// Takes the place of the tracker's magic number when it has all the connections it allows.
constexpr uint32_t kFull = 0x4C4C5546;

constexpr size_t kFrameHeaderBytes = 4;
constexpr size_t kMaxRequestBytes = 64 << 10;
constexpr size_t kMaxKeyBytes = 256;

// The members of a JSON object, each with its value as JSON.
using Record = std::map<std::string, std::string>;

struct Ping {};
struct Stop {};
struct Put {
  std::string key;
  Ticket ticket;  // An empty host stands for the address of the connection.
};
struct Want {
  std::string key;
  int64_t priority = 1;
};
struct UpdateInfo {
  Record members;
  std::optional<bool> is_server;  // If it has a key.
  // Oarlock's addition, the member "heartbeat": drop me after this many seconds of silence.
  std::optional<double> heartbeat;
};
struct GetSummary {};
struct GetPendingKeys {};
using Request = std::variant<Ping, Stop, Put, Want, UpdateInfo, GetSummary, GetPendingKeys>;

struct QueueCounts {
  size_t free = 0;
  size_t pending = 0;
  bool operator==(const QueueCounts&) const = default;
};
using QueueSummary = std::map<std::string, QueueCounts>;

struct Summary {
  struct Server {
    std::string key;  // Without the "server:" that it has on the wire.
    std::string address;
  };
  QueueSummary queues;
  std::vector<Server> servers;
  std::string json;

  // How many servers each key has, busy or free, for the keys that have a server or a waiter.
  std::map<std::string, size_t> servers_by_key() const;
};

struct Done {};
struct Refusal {
  std::string reason;
};
using PendingKeys = std::vector<std::string>;
// Replies carry no request id, but their shapes tell them apart.
using Reply = std::variant<Done, Refusal, Ticket, Summary, PendingKeys>;

void append_frame(std::string& output, std::string_view message);
// The size of the message after a header, which must be from 1 to `limit`.
size_t message_size(std::string_view header, size_t limit);

// `peer_host` fills in an address that UPDATE_INFO leaves out.
Request parse_request(std::string_view message, const std::string& peer_host);
Reply parse_reply(std::string_view message);

constexpr std::string_view kPingRequest = "[1]";
constexpr std::string_view kSummaryRequest = "[6]";
constexpr std::string_view kPendingKeysRequest = "[7]";
std::string put_request(const Put& put);
std::string want_request(const Want& want);
std::string register_request(const std::string& key, const Address& address, double heartbeat);

constexpr std::string_view kDoneReply = "0";
constexpr std::string_view kFailedReply = "-1";
std::string refusal_reply(const std::string& reason);
std::string ticket_reply(const Ticket& ticket);
std::string summary_reply(const QueueSummary& queues, const std::vector<const Record*>& servers);
std::string pending_keys_reply(const PendingKeys& keys);

// In JSON's quotes and in ASCII, so also safe for a terminal.
std::string quoted_text(const std::string& text);

}  // namespace oarlock::rpc::tracker
