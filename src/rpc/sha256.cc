#include "rpc/sha256.h"

#include <openssl/evp.h>

#include "base/error.h"

namespace oarlock::rpc {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  OARLOCK_ASSERT(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

void Sha256::add(std::span<const std::byte> bytes) {
  OARLOCK_ASSERT(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Sha256::finish() {
  unsigned char digest[kHexDigits / 2];
  OARLOCK_ASSERT(EVP_DigestFinal_ex(context_.get(), digest, nullptr) == 1);
  std::string text;
  for (const unsigned char byte : digest) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace oarlock::rpc
