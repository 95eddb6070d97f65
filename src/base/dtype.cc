#include "base/dtype.h"

namespace oarlock {

const DTypeInfo kDTypeTable[kDTypeCount] = {
    {"unknown", 0, DTypeClass::kOther, DType::kUnknown},
    {"float32", 32, DTypeClass::kFloat, DType::kFloat32},
    {"uint8", 8, DTypeClass::kUnsigned, DType::kUInt8},
    {"int8", 8, DTypeClass::kSigned, DType::kInt8},
    {"uint16", 16, DTypeClass::kUnsigned, DType::kUInt16},
    {"int16", 16, DTypeClass::kSigned, DType::kInt16},
    {"int32", 32, DTypeClass::kSigned, DType::kInt32},
    {"int64", 64, DTypeClass::kSigned, DType::kInt64},
    {"string", 8 * sizeof(void*), DTypeClass::kOther, DType::kString},
    {"bool", 8, DTypeClass::kBool, DType::kBool},
    {"float16", 16, DTypeClass::kFloat, DType::kFloat32},
    {"float64", 64, DTypeClass::kFloat, DType::kFloat64},
    {"uint32", 32, DTypeClass::kUnsigned, DType::kUInt32},
    {"uint64", 64, DTypeClass::kUnsigned, DType::kUInt64},
    {},  // complex64
    {},  // complex128
    {"bfloat16", 16, DTypeClass::kFloat, DType::kFloat32},
    {"float8_e4m3fn", 8, DTypeClass::kFloat, DType::kFloat32},
    {"float8_e4m3fnuz", 8, DTypeClass::kFloat, DType::kFloat32},
    {"float8_e5m2", 8, DTypeClass::kFloat, DType::kFloat32},
    {"float8_e5m2fnuz", 8, DTypeClass::kFloat, DType::kFloat32},
    {"uint4", 4, DTypeClass::kUnsigned, DType::kUInt8},
    {"int4", 4, DTypeClass::kSigned, DType::kInt8},
    {"float4_e2m1fn", 4, DTypeClass::kFloat, DType::kFloat32},
    {"float8_e8m0fnu", 8, DTypeClass::kFloat, DType::kFloat32},
    {"uint2", 2, DTypeClass::kUnsigned, DType::kUInt8},
    {"int2", 2, DTypeClass::kSigned, DType::kInt8},
    {"float6_e2m3fn", 6, DTypeClass::kFloat, DType::kFloat32},
    {"float6_e3m2fn", 6, DTypeClass::kFloat, DType::kFloat32},
};

std::optional<DType> dtype_from_onnx(int64_t code) {
  if (code <= 0 || code >= int64_t{kDTypeCount} || kDTypeTable[code].name.empty()) return {};
  return static_cast<DType>(code);
}

std::optional<DType> dtype_from_name(std::string_view name) {
  for (size_t code = 1; code < kDTypeCount; ++code) {
    if (!name.empty() && kDTypeTable[code].name == name) return static_cast<DType>(code);
  }
  return {};
}

}  // namespace oarlock
