#include "rpc/address.h"

#include <charconv>
#include <optional>

#include "base/error.h"

namespace oarlock::rpc {
namespace {

Address parse_address(std::string_view text, std::optional<uint16_t> port) {
  const size_t colon = text.rfind(':');
  const bool has_port = colon != std::string_view::npos && !text.ends_with(']');
  std::string_view host = has_port ? text.substr(0, colon) : text;
  const bool is_bracketed = host.starts_with('[') && host.ends_with(']');
  if (is_bracketed) host = host.substr(1, host.size() - 2);
  if (has_port) {
    uint16_t number = 0;
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data() + colon + 1, last, number);
    port =
        error == std::errc() && end == last && number != 0 ? std::optional(number) : std::nullopt;
  }
  if (!port || host.empty() || host.find_first_of(is_bracketed ? "[]/ " : "[]/ :") != host.npos ||
      host.find('\0') != host.npos) {
    fail(ErrorKind::kRpc, "'{}' is not an address: expected HOST:PORT, with a port from 1 to 65535",
         text);
  }
  return {std::string(host), *port};
}

}  // namespace

Address Address::parse(std::string_view text) { return parse_address(text, std::nullopt); }

Address Address::parse(std::string_view text, uint16_t default_port) {
  return parse_address(text, default_port);
}

std::string Address::text() const {
  if (host.find(':') != std::string::npos) return fmt::format("[{}]:{}", host, port);
  return fmt::format("{}:{}", host, port);
}

}  // namespace oarlock::rpc
