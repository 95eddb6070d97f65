// What the compiler knows about a value.
#pragma once

#include <string>

#include "base/dtype.h"
#include "program/dim.h"

namespace oarlock {

enum class TypeKind : uint8_t {
  kAny,  // Nothing is known until run time.
  kTensor,
  kSequence,  // Of tensors: `dtype`, `ranked` and `shape` describe every item.
};

struct Type {
  // In the shape of a sequence's items, a size that may differ between them.
  static constexpr int64_t kVaries = -1;

  TypeKind kind = TypeKind::kAny;
  bool optional = false;  // May be None.
  DType dtype = DType::kUnknown;
  bool ranked = false;
  Dims shape;

  static Type tensor(DType dtype, Dims shape) {
    return {TypeKind::kTensor, false, dtype, true, std::move(shape)};
  }
  static Type unranked(DType dtype) { return {TypeKind::kTensor, false, dtype, false, {}}; }

  // Whether this is certainly a tensor, of known element type and rank: what primitives take.
  bool is_ranked_tensor() const {
    return kind == TypeKind::kTensor && !optional && ranked && dtype != DType::kUnknown;
  }
  int rank() const { return static_cast<int>(shape.size()); }
  // A negative axis counts from the end. One out of range is a model error.
  const Dim& dim(int64_t axis) const;
  Dim count() const { return product(shape); }

  friend bool operator==(const Type&, const Type&) = default;
};

// "float32[s0, 384]".
std::string to_string(const Type& type);

// `axis` in [0, rank), from one in [-rank, rank). Anything else is a model error.
int normalize_axis(int64_t axis, int rank);

}  // namespace oarlock
