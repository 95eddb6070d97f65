// Element types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "base/error.h"

namespace oarlock {

// Numbered as in ONNX. In memory every element takes whole bytes, as in ml_dtypes: a type narrower
// than a byte lies in the low bits of one, the rest zero. A bool is a byte that holds 0 or 1.
// A string is a StringRef (core/strings.h).
enum class DType : uint8_t {
  kUnknown = 0,
  kFloat32 = 1,
  kUInt8 = 2,
  kInt8 = 3,
  kUInt16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUInt32 = 12,
  kUInt64 = 13,
  kBFloat16 = 16,
  kFloat8E4M3FN = 17,
  kFloat8E4M3FNUZ = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2FNUZ = 20,
  kUInt4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUInt2 = 25,
  kInt2 = 26,
  kFloat6E2M3 = 27,
  kFloat6E3M2 = 28,
};

enum class DTypeClass : uint8_t { kOther, kBool, kUnsigned, kSigned, kFloat };

struct DTypeInfo {
  std::string_view name;  // As numpy and ml_dtypes spell it. Empty for a gap in the numbering.
  uint8_t bits = 0;
  DTypeClass kind = DTypeClass::kOther;
  DType compute = DType::kUnknown;
};

constexpr size_t kDTypeCount = 29;
extern const DTypeInfo kDTypeTable[kDTypeCount];

inline const DTypeInfo& info_of(DType type) { return kDTypeTable[static_cast<size_t>(type)]; }
inline std::string_view name_of(DType type) { return info_of(type).name; }
inline size_t size_of(DType type) { return (info_of(type).bits + 7U) / 8U; }
inline bool is_float(DType type) { return info_of(type).kind == DTypeClass::kFloat; }
inline bool is_signed_integer(DType type) { return info_of(type).kind == DTypeClass::kSigned; }
inline bool is_integer(DType type) {
  return is_signed_integer(type) || info_of(type).kind == DTypeClass::kUnsigned;
}
// The native type in which arithmetic on `type` is done: float32 for every narrow float.
inline DType compute_type(DType type) { return info_of(type).compute; }

std::optional<DType> dtype_from_onnx(int64_t code);
std::optional<DType> dtype_from_name(std::string_view name);

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) return DType::kBool;
  if constexpr (std::is_same_v<T, float>) return DType::kFloat32;
  if constexpr (std::is_same_v<T, double>) return DType::kFloat64;
  if constexpr (std::is_same_v<T, int8_t>) return DType::kInt8;
  if constexpr (std::is_same_v<T, int16_t>) return DType::kInt16;
  if constexpr (std::is_same_v<T, int32_t>) return DType::kInt32;
  if constexpr (std::is_same_v<T, int64_t>) return DType::kInt64;
  if constexpr (std::is_same_v<T, uint8_t>) return DType::kUInt8;
  if constexpr (std::is_same_v<T, uint16_t>) return DType::kUInt16;
  if constexpr (std::is_same_v<T, uint32_t>) return DType::kUInt32;
  if constexpr (std::is_same_v<T, uint64_t>) return DType::kUInt64;
  return DType::kUnknown;
}

// Calls `visit(T{})` with the C++ type of a native number type. Bool is visited as uint8_t.
template <class Visit>
decltype(auto) visit_native(DType type, Visit visit) {
  switch (type) {
    // clang-format off
    case DType::kFloat32: return visit(float{});
    case DType::kFloat64: return visit(double{});
    case DType::kInt8: return visit(int8_t{});
    case DType::kInt16: return visit(int16_t{});
    case DType::kInt32: return visit(int32_t{});
    case DType::kInt64: return visit(int64_t{});
    case DType::kBool:
    case DType::kUInt8: return visit(uint8_t{});
    case DType::kUInt16: return visit(uint16_t{});
    case DType::kUInt32: return visit(uint32_t{});
    case DType::kUInt64: return visit(uint64_t{});
    // clang-format on
    default:
      fail(ErrorKind::kModel, "arithmetic on {} is not supported", name_of(type));
  }
}

// Calls `visit(T{})` with the unsigned type as wide as an element, for kernels that only move data.
template <class Visit>
decltype(auto) visit_width(DType type, Visit visit) {
  switch (size_of(type)) {
    // clang-format off
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    default: return visit(uint64_t{});
      // clang-format on
  }
}

}  // namespace oarlock
