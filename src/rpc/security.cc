#include "rpc/security.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>
#include <sys/random.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <set>

#include "base/error.h"

namespace oarlock::rpc {

struct Security::Keys {
  std::string token;
  std::array<unsigned char, 32> shared_key{};
  std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context{nullptr, SSL_CTX_free};
};

namespace {

constexpr size_t kMinTokenLength = 20;
constexpr size_t kMinDistinctCharacters = 8;
constexpr size_t kMaxTokenLength = 4096;
constexpr std::string_view kIdentity = "oarlock";
constexpr std::string_view kKeyLabel = "oarlock farm key 1";

const unsigned char* as_octets(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

void check_strength(std::string_view token) {
  if (token.size() > kMaxTokenLength || token.find('\0') != std::string_view::npos) {
    fail(ErrorKind::kRpc, "a token is text of at most {} characters", kMaxTokenLength);
  }
  if (token.size() < kMinTokenLength ||
      std::set(token.begin(), token.end()).size() < kMinDistinctCharacters) {
    fail(ErrorKind::kRpc,
         "the token is too weak: it needs at least {} characters, {} of them different. "
         "`openssl rand -hex 32` makes a good one",
         kMinTokenLength, kMinDistinctCharacters);
  }
}

// OpenSSL takes an external pre-shared key in the form of a session.
SSL_SESSION* new_session(SSL* tls) {
  const auto& keys = *static_cast<Security::Keys*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(tls)));
  constexpr unsigned char kAes128GcmSha256[] = {0x13, 0x01};
  SSL_SESSION* session = SSL_SESSION_new();
  if (session &&
      SSL_SESSION_set1_master_key(session, keys.shared_key.data(), keys.shared_key.size()) &&
      SSL_SESSION_set_cipher(session, SSL_CIPHER_find(tls, kAes128GcmSha256)) &&
      SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION)) {
    return session;
  }
  SSL_SESSION_free(session);
  return nullptr;
}

int offer_key(SSL* tls, const EVP_MD*, const unsigned char** identity, size_t* size,
              SSL_SESSION** session) {
  *identity = as_octets(kIdentity);
  *size = kIdentity.size();
  *session = new_session(tls);
  return *session != nullptr;
}

int find_key(SSL* tls, const unsigned char* identity, size_t size, SSL_SESSION** session) {
  if (std::string_view(reinterpret_cast<const char*>(identity), size) != kIdentity) return 0;
  *session = new_session(tls);
  return *session != nullptr;
}

// OpenSSL combines a pre-shared key with an ephemeral exchange unless told otherwise.
bool configure(SSL_CTX* context, Security::Keys& keys) {
  SSL_CTX_set_psk_use_session_callback(context, offer_key);
  SSL_CTX_set_psk_find_session_callback(context, find_key);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  // Both protocols frame their messages, so they notice a truncation themselves.
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_read_ahead(context, 1);
  return SSL_CTX_set_app_data(context, &keys) && SSL_CTX_set_num_tickets(context, 0) &&
         SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
         SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256");
}

}  // namespace

void FreeTls::operator()(ssl_st* tls) const { SSL_free(tls); }

Security::Security(std::string_view token) {
  token = trimmed(token);
  check_strength(token);
  // Threads may still hold connections when the process exits.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  auto keys = std::make_shared<Keys>();
  keys->token = token;
  keys->context.reset(SSL_CTX_new(TLS_method()));
  if (!keys->context || !configure(keys->context.get(), *keys) ||
      !HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()), as_octets(kKeyLabel),
            kKeyLabel.size(), keys->shared_key.data(), nullptr)) {
    fail(ErrorKind::kRpc, "this system's OpenSSL cannot provide TLS 1.3");
  }
  keys_ = std::move(keys);
}

Security Security::from_environment(const std::string& token_file) {
  if (token_file.empty()) {
    const char* token = std::getenv(kTokenVariable);
    return token && *token ? Security(token) : Security();
  }
  std::ifstream file(token_file, std::ios::binary);
  std::string token(2 * kMaxTokenLength, '\0');
  file.read(token.data(), static_cast<std::streamsize>(token.size()));
  if (!file.is_open() || file.bad()) {
    fail(ErrorKind::kRpc, "cannot read the token from {}: {}", token_file, std::strerror(errno));
  }
  token.resize(static_cast<size_t>(file.gcount()));
  return Security(token);
}

std::string_view Security::token() const { return keys_ ? keys_->token : std::string_view(); }

Tls Security::new_tls(Role role) const {
  OARLOCK_ASSERT(has_token());
  Tls tls(SSL_new(keys_->context.get()));
  if (!tls) throw std::bad_alloc();
  if (role == Role::kClient) {
    // Without the key there is no way in: a server has no certificate, and a client accepts none.
    SSL_set_verify(tls.get(), SSL_VERIFY_PEER, [](int, X509_STORE_CTX*) { return 0; });
    SSL_set_connect_state(tls.get());
  } else {
    SSL_set_accept_state(tls.get());
  }
  return tls;
}

std::string random_hex(size_t bytes) {
  std::string random(bytes, '\0');
  if (getentropy(random.data(), bytes) != 0) {
    fail(ErrorKind::kRpc, "the system gives no random numbers: {}", std::strerror(errno));
  }
  std::string text;
  for (const char byte : random) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

bool secrets_match(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace oarlock::rpc
