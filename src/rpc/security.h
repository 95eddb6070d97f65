// The farm's shared secret, and the TLS that follows from it.
#pragma once

#include <memory>
#include <string>
#include <string_view>

struct ssl_st;

namespace oarlock::rpc {

constexpr const char* kTokenVariable = "OARLOCK_TOKEN";

enum class Role { kClient, kServer };

struct FreeTls {
  void operator()(ssl_st* tls) const;
};
using Tls = std::unique_ptr<ssl_st, FreeTls>;

// Immutable, thread-safe and cheap to copy.
class Security {
 public:
  // No token: plain TCP.
  Security() = default;
  // A weak token is an RPC error: whoever records one handshake can try guesses at leisure.
  explicit Security(std::string_view token);
  // The token in `token_file` if that is named, or else the one in OARLOCK_TOKEN, or else none.
  static Security from_environment(const std::string& token_file = {});

  bool has_token() const { return keys_ != nullptr; }
  // For the environment of a child process. Empty if there is none.
  std::string_view token() const;

  // One end of a TLS 1.3 connection, keyed by the token and an ephemeral exchange. It needs a
  // token, and must not outlive this object and its copies. `Stream` is how to use one.
  Tls new_tls(Role role) const;

  struct Keys;

 private:
  std::shared_ptr<const Keys> keys_;
};

// `bytes` unguessable bytes, in hexadecimal.
std::string random_hex(size_t bytes);

// Takes the same time wherever they differ.
bool secrets_match(std::string_view a, std::string_view b);

}  // namespace oarlock::rpc
