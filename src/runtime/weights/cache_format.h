// What the reader and the writer of a weight cache agree on. The format is TVM's.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

namespace oarlock {

// A folder is read through the first of these that it has. TVM used the second before 0.22.
constexpr std::string_view kManifestName = "tensor-cache.json";
constexpr std::string_view kOldManifestName = "ndarray-cache.json";

constexpr std::string_view kShardFormat = "raw-shard";

enum class WeightEncoding : uint8_t {
  kRaw,
  kF32ToBf16,  // A float32 keeps its upper 16 bits. Other types stay raw.
};

constexpr std::string_view name_of(WeightEncoding encoding) {
  return encoding == WeightEncoding::kRaw ? "raw" : "f32-to-bf16";
}

constexpr std::optional<WeightEncoding> encoding_from_name(std::string_view name) {
  for (const WeightEncoding encoding : {WeightEncoding::kRaw, WeightEncoding::kF32ToBf16}) {
    if (name == name_of(encoding)) return encoding;
  }
  return std::nullopt;
}

// Rounds to nearest even as TVM does: the largest magnitudes are truncated, so that a finite mask
// value stays finite. So are NaNs.
constexpr uint16_t encode_bf16(uint32_t bits) {
  constexpr uint32_t kLargestFinite = 0x7f7f0000;
  const bool rounds = (bits & 0x7fffffff) < kLargestFinite;
  return static_cast<uint16_t>((rounds ? bits + 0x7fff + (bits >> 16 & 1) : bits) >> 16);
}

static_assert(std::endian::native == std::endian::little, "weight files are little-endian");

}  // namespace oarlock
