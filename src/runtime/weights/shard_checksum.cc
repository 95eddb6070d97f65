#include "runtime/weights/shard_checksum.h"

#include <openssl/evp.h>

#include <array>

#include "base/error.h"

namespace oarlock {
namespace {

void check(bool succeeded) {
  if (!succeeded) fail(ErrorKind::kDevice, "OpenSSL cannot compute the MD5 of a weight shard");
}

}  // namespace

Md5::Md5() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  // It guards against accidents, so it is wanted even where the system asks for FIPS algorithms.
  const std::unique_ptr<EVP_MD, void (*)(EVP_MD*)> md5(EVP_MD_fetch(nullptr, "MD5", "-fips"),
                                                       EVP_MD_free);
  check(context_ && md5 && EVP_DigestInit_ex(context_.get(), md5.get(), nullptr) == 1);
}

void Md5::add(std::span<const std::byte> bytes) {
  check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Md5::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  check(EVP_DigestFinal_ex(context_.get(), digest.data(), &size) == 1);
  std::string text;
  for (const unsigned char byte : std::span(digest).first(size))
    text += fmt::format("{:02x}", byte);
  return text;
}

std::string QuickChecksum::finish(std::string_view md5) {
  add(std::as_bytes(std::span(md5)));
  const Digest digest = digest_of(std::as_bytes(std::span(digests_)));
  return fmt::format("{:016x}{:016x}", digest.high, digest.low);
}

}  // namespace oarlock
