// 128-bit content digests, wide enough to stand in for equality.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace oarlock {

struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;
  friend auto operator<=>(const Digest&, const Digest&) = default;
};

struct DigestHash {
  size_t operator()(const Digest& digest) const { return digest.low; }
};

// XXH3. It finds accidents, and is no defence against someone who wants two inputs to collide.
Digest digest_of(std::span<const std::byte> bytes);

class Hasher {
 public:
  template <class T>
  requires(std::is_scalar_v<T> || std::is_same_v<T, Digest>) Hasher& add(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
    return *this;
  }
  Hasher& add(std::string_view text) {
    add(text.size());
    bytes_.append(text);
    return *this;
  }
  Digest finish() const;

 private:
  std::string bytes_;
};

}  // namespace oarlock
