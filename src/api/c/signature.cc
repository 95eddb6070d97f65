#include "api/c/signature.h"

#include "api/c/boundary.h"
#include "base/text.h"
#include "base/wording.h"

using namespace oarlock;
using namespace oarlock::c;

namespace {

oarlock_kind kind_of(TypeKind kind) {
  if (kind == TypeKind::kAny) return OARLOCK_NONE;
  return kind == TypeKind::kTensor ? OARLOCK_TENSOR : OARLOCK_SEQUENCE;
}

void find(std::span<const oarlock_info* const> infos, std::string_view role, const char* name,
          size_t* index) {
  const std::string wanted = required_text(name, "the name");
  for (size_t i = 0; i < infos.size(); ++i) {
    if (infos[i]->name != wanted) continue;
    required(index, "the place for the index") = i;
    return;
  }
  std::vector<std::string_view> names;
  for (const oarlock_info* info : infos) names.emplace_back(info->name);
  fail(ErrorKind::kInput, "the model has no {} named '{}'{}; it has: {}", role, wanted,
       suggestion(wanted, names), join(names));
}

}  // namespace

namespace oarlock::c {

Info::Info(Declaration declaration, Ints shape)
    : declaration_(std::move(declaration)),
      type_(to_string(declaration_.type)),
      shape_(std::move(shape)) {
  const DeclaredType& type = declaration_.type;
  for (const DeclaredDim& dim : type.shape) symbols_.push_back(dim.name.c_str());
  info_ = {.name = declaration_.name.c_str(),
           .type = type_.c_str(),
           .kind = kind_of(type.kind),
           .is_optional = type.optional ? 1 : 0,
           .dtype = static_cast<oarlock_dtype>(type.dtype),
           .rank = type.ranked ? static_cast<int32_t>(shape_.size()) : -1,
           .shape = shape_.data(),
           .symbols = symbols_.data()};
}

SignatureView::SignatureView(const Signature& signature)
    : inputs_(describe(signature.inputs)), outputs_(describe(signature.outputs)) {
  for (const auto& [key, value] : signature.metadata) {
    keys_.push_back(key.c_str());
    values_.push_back(value.c_str());
  }
  view_ = {.input_count = inputs_.size(),
           .required_input_count = signature.required_inputs,
           .inputs = inputs_.data(),
           .output_count = outputs_.size(),
           .outputs = outputs_.data(),
           .metadata_count = keys_.size(),
           .metadata_keys = keys_.data(),
           .metadata_values = values_.data()};
}

std::vector<const oarlock_info*> SignatureView::describe(
    const std::vector<Declaration>& declarations) {
  std::vector<const oarlock_info*> described;
  described.reserve(declarations.size());
  for (const Declaration& declaration : declarations) {
    Ints shape;
    for (const DeclaredDim& dim : declaration.type.shape) shape.push_back(dim.size);
    described.push_back(infos_.emplace_back(declaration, std::move(shape)).get());
  }
  return described;
}

}  // namespace oarlock::c

oarlock_status oarlock_find_input(const oarlock_signature* signature, const char* name,
                                  size_t* index) {
  return guard([&] {
    const oarlock_signature& view = required(signature, "the signature");
    find({view.inputs, view.input_count}, "input", name, index);
  });
}

oarlock_status oarlock_find_output(const oarlock_signature* signature, const char* name,
                                   size_t* index) {
  return guard([&] {
    const oarlock_signature& view = required(signature, "the signature");
    find({view.outputs, view.output_count}, "output", name, index);
  });
}
