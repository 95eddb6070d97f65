// The two checksums of a shard, each of which is fed its bytes in order. One thread uses one.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"

struct evp_md_ctx_st;

namespace oarlock {

// What the format has. It takes about two seconds for a gigabyte.
class Md5 {
 public:
  Md5();
  void add(std::span<const std::byte> bytes);
  // In lowercase hexadecimal.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// Ours, at the speed of memory. It covers the text of the MD5 too, so it vouches for that MD5 alone
// and goes stale, harmlessly, when another program edits the shard.
class QuickChecksum {
 public:
  static constexpr std::string_view kMember = "xxh3sum";
  static constexpr size_t kPiece = size_t{1} << 20;

  // Every piece but the last has kPiece bytes.
  void add(std::span<const std::byte> piece) { digests_.push_back(digest_of(piece)); }
  std::string finish(std::string_view md5);

 private:
  std::vector<Digest> digests_;
};

}  // namespace oarlock
