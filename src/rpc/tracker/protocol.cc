#include "rpc/tracker/protocol.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"

namespace oarlock::rpc::tracker {
namespace {

using Json = nlohmann::json;

enum Code : uint8_t { kPing = 1, kStop, kPut, kWant, kUpdateInfo, kSummary, kPendingKeys };

// Printing JSON recurses, so its depth is bounded.
constexpr int kMaxDepth = 16;
constexpr std::string_view kServerPrefix = "server:";

void require(bool condition, const char* what) {
  if (!condition) fail(ErrorKind::kRpc, "malformed tracker message: {}", what);
}

bool is_within_depth(const Json& json, int depth) {
  if (!json.is_structured()) return true;
  return depth > 0 && std::all_of(json.begin(), json.end(), [depth](const Json& item) {
           return is_within_depth(item, depth - 1);
         });
}

// Calls `read`, in which a missing member or a wrong type needs no check of its own.
template <class Read>
auto read_json(std::string_view message, const Read& read) {
  try {
    Json json = Json::parse(message);
    require(is_within_depth(json, kMaxDepth), "it is nested too deeply");
    return read(json);
  } catch (const Json::exception& error) {
    fail(ErrorKind::kRpc, "malformed tracker message: {}", error.what());
  }
}

int64_t read_integer(const Json& json) {
  require(json.is_number_integer(), "expected an integer");
  return json.is_number_unsigned()
             ? static_cast<int64_t>(std::min<uint64_t>(json.get<uint64_t>(), INT64_MAX))
             : json.get<int64_t>();
}

// TVM's C++ server sends one of its ports as a string.
uint16_t read_port(const Json& json) {
  int64_t port = 0;
  if (const auto* text = json.get_ptr<const std::string*>()) {
    const char* end = text->data() + text->size();
    if (std::from_chars(text->data(), end, port).ptr != end) port = 0;
  } else {
    port = read_integer(json);
  }
  require(port > 0 && port <= UINT16_MAX, "a port is from 1 to 65535");
  return static_cast<uint16_t>(port);
}

Put read_put(const Json& json) {
  const bool has_host = json.size() > 3 && !json[3].is_null();
  const Json& offer = json.at(2);
  Address address{has_host ? json[3].get<std::string>() : "", read_port(offer.at(0))};
  return {json.at(1).get<std::string>(), {std::move(address), offer.at(1).get<std::string>()}};
}

UpdateInfo read_info(Json& object, const std::string& peer_host) {
  require(object.is_object(), "expected an object");
  UpdateInfo info;
  if (object.contains("addr") && object["addr"].at(0).is_null()) object["addr"][0] = peer_host;
  if (object.contains("key")) {
    info.is_server = object["key"].get<std::string>().starts_with("server");
  }
  if (object.contains("heartbeat")) {
    info.heartbeat = object["heartbeat"].get<double>();
    require(*info.heartbeat > 0, "a heartbeat is a positive number of seconds");
  }
  for (const auto& [name, value] : object.items()) info.members[name] = value.dump(-1, ' ', true);
  return info;
}

// Whatever a server says of itself is passed on, so nothing is assumed of its form.
std::string address_text(const Json& server) {
  const auto address = server.find("addr");
  if (address == server.end()) return {};
  return join(*address, ":", [](const Json& part) {
    return part.is_string() ? part.get<std::string>() : part.dump();
  });
}

Summary read_summary(const Json& json) {
  Summary summary{.json = json.dump()};
  for (const auto& [key, counts] : json.at("queue_info").items()) {
    summary.queues[key] = {static_cast<size_t>(read_integer(counts.at("free"))),
                           static_cast<size_t>(read_integer(counts.at("pending")))};
  }
  for (const Json& server : json.at("server_info")) {
    std::string key = server.at("key").get<std::string>();
    if (key.starts_with(kServerPrefix)) key.erase(0, kServerPrefix.size());
    summary.servers.push_back({std::move(key), address_text(server)});
  }
  return summary;
}

std::string host_json(const Address& address) {
  return address.host.empty() ? "null" : quoted_text(address.host);
}

}  // namespace

std::map<std::string, size_t> Summary::servers_by_key() const {
  std::map<std::string, size_t> totals;
  for (const Server& server : servers) ++totals[server.key];
  for (const auto& [key, counts] : queues) {
    if (counts != QueueCounts()) totals[key] = std::max(totals[key], counts.free);
  }
  return totals;
}

void append_frame(std::string& output, std::string_view message) {
  const auto size = static_cast<uint32_t>(message.size());
  output.append(reinterpret_cast<const char*>(&size), sizeof size).append(message);
}

size_t message_size(std::string_view header, size_t limit) {
  OARLOCK_ASSERT(header.size() >= kFrameHeaderBytes);
  uint32_t size = 0;
  std::memcpy(&size, header.data(), sizeof size);
  if (size == 0 || size > limit) {
    fail(ErrorKind::kRpc, "a tracker message has from 1 to {} bytes, not {}", limit, size);
  }
  return size;
}

Request parse_request(std::string_view message, const std::string& peer_host) {
  return read_json(message, [&](Json& json) -> Request {
    switch (read_integer(json.at(0))) {
      case kPing:
        return Ping{};
      case kStop:
        return Stop{};
      case kPut:
        return read_put(json);
      case kWant:
        return Want{json.at(1).get<std::string>(), read_integer(json.at(3))};
      case kUpdateInfo:
        return read_info(json.at(1), peer_host);
      case kSummary:
        return GetSummary{};
      case kPendingKeys:
        return GetPendingKeys{};
      default:
        fail(ErrorKind::kRpc, "malformed tracker message: unknown code");
    }
  });
}

Reply parse_reply(std::string_view message) {
  return read_json(message, [](const Json& json) -> Reply {
    if (json.is_number()) return json == 0 ? Reply(Done{}) : Refusal{"it gives no reason"};
    if (json.empty() || json.at(0).is_string()) return json.get<PendingKeys>();
    const Json& value = json.at(1);
    if (read_integer(json[0]) != 0) return Refusal{value.get<std::string>()};
    if (value.is_object()) return read_summary(value);
    Address address{value.at(0).get<std::string>(), read_port(value.at(1))};
    return Ticket{std::move(address), value.at(2).get<std::string>()};
  });
}

std::string put_request(const Put& put) {
  return fmt::format("[{},{},[{},{}],{}]", int{kPut}, quoted_text(put.key), put.ticket.address.port,
                     quoted_text(put.ticket.match_key), host_json(put.ticket.address));
}

std::string want_request(const Want& want) {
  return fmt::format(R"([{},{},"",{}])", int{kWant}, quoted_text(want.key), want.priority);
}

std::string register_request(const std::string& key, const Address& address, double heartbeat) {
  return fmt::format(R"([{},{{"key":{},"addr":[{},{}],"heartbeat":{}}}])", int{kUpdateInfo},
                     quoted_text(std::string(kServerPrefix) + key), host_json(address),
                     address.port, heartbeat);
}

std::string refusal_reply(const std::string& reason) {
  return fmt::format("[{},{}]", kFailedReply, quoted_text(reason));
}

std::string ticket_reply(const Ticket& ticket) {
  return fmt::format("[0,[{},{},{}]]", quoted_text(ticket.address.host), ticket.address.port,
                     quoted_text(ticket.match_key));
}

std::string summary_reply(const QueueSummary& queues, const std::vector<const Record*>& servers) {
  const auto queue_json = [](const QueueSummary::value_type& queue) {
    return fmt::format(R"({}:{{"free":{},"pending":{}}})", quoted_text(queue.first),
                       queue.second.free, queue.second.pending);
  };
  const auto member_json = [](const Record::value_type& member) {
    return quoted_text(member.first) + ':' + member.second;
  };
  const auto server_json = [&](const Record* record) {
    return '{' + join(*record, ",", member_json) + '}';
  };
  return fmt::format(R"([0,{{"queue_info":{{{}}},"server_info":[{}]}}])",
                     join(queues, ",", queue_json), join(servers, ",", server_json));
}

std::string pending_keys_reply(const PendingKeys& keys) {
  return '[' + join(keys, ",", quoted_text) + ']';
}

std::string quoted_text(const std::string& text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, is_plain)) return '"' + text + '"';
  return Json(text).dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace oarlock::rpc::tracker
