#include "program/source_graph.h"

#include "base/text.h"

namespace oarlock {

std::string to_string(const DeclaredType& type) {
  if (type.kind == TypeKind::kAny) return "any";
  const auto dim_text = [](const DeclaredDim& dim) {
    return dim.size >= 0 ? std::to_string(dim.size) : dim.name.empty() ? "?" : dim.name;
  };
  std::string text = fmt::format("{}[{}]", name_of(type.dtype),
                                 type.ranked ? join(type.shape, ", ", dim_text) : "...");
  if (type.kind == TypeKind::kSequence) text = fmt::format("sequence<{}>", text);
  return type.optional ? fmt::format("optional<{}>", text) : text;
}

}  // namespace oarlock
