#include "program/type.h"

namespace oarlock {

const Dim& Type::dim(int64_t axis) const { return shape[normalize_axis(axis, rank())]; }

std::string to_string(const Type& type) {
  if (type.kind == TypeKind::kAny) return "any";
  std::string text =
      fmt::format("{}{}", name_of(type.dtype), type.ranked ? to_string(type.shape) : "[...]");
  if (type.kind == TypeKind::kSequence) text = fmt::format("sequence<{}>", text);
  return type.optional ? fmt::format("optional<{}>", text) : text;
}

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail(ErrorKind::kModel, "axis {} is out of range for a tensor of rank {}", axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace oarlock
