// SHA-256, by which uploads are named. For one thread.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

struct evp_md_ctx_st;

namespace oarlock::rpc {

class Sha256 {
 public:
  static constexpr size_t kHexDigits = 64;

  Sha256();

  void add(std::span<const std::byte> bytes);
  // In lower-case hexadecimal. Nothing may be added afterwards.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace oarlock::rpc
