// Where a server or a tracker listens.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace oarlock::rpc {

struct Address {
  std::string host;  // A name, or an IP address without brackets.
  uint16_t port = 0;

  // "HOST:PORT" or "[::1]:PORT". Anything else is an RPC error.
  static Address parse(std::string_view text);
  // The same, but the port may be left out.
  static Address parse(std::string_view text, uint16_t default_port);

  // What parse() reads.
  std::string text() const;

  bool operator==(const Address&) const = default;
};

}  // namespace oarlock::rpc
