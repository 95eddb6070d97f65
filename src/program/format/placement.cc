#include "program/format/placement.h"

#include <array>

namespace oarlock::format {
namespace {

Placement::Node decode_node(std::string_view bytes) {
  Placement::Node node;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: node.name = field.bytes(); break;
      case 2: read_tuple(field, {&node.requested, &node.device}); break;
      default: fail_unknown_field(field, "PlacedNode");
        // clang-format on
    }
  }
  return node;
}

Placement::Copy decode_copy(std::string_view bytes) {
  Placement::Copy copy;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: copy.value = field.bytes(); break;
      case 2: read_tuple(field, {&copy.source, &copy.target}); break;
      case 3: copy.reason = field.bytes(); break;
      case 4: copy.type = field.bytes(); break;
      case 5: copy.bytes = field.integer(); break;
      default: fail_unknown_field(field, "Copy");
        // clang-format on
    }
  }
  return copy;
}

Placement::Fallback decode_fallback(std::string_view bytes) {
  Placement::Fallback fallback;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: fallback.node = field.bytes(); break;
      case 2: fallback.op_type = field.bytes(); break;
      case 3: fallback.device = read_index(field); break;
      default: fail_unknown_field(field, "Fallback");
        // clang-format on
    }
  }
  return fallback;
}

}  // namespace

Message encode_placement(const Placement& placement) {
  Message message;
  message.integer(1, placement.default_device).integer(2, placement.strict ? 1 : 0);
  for (const auto& [name, requested, device] : placement.nodes)
    message.message(3, Message().bytes(1, name).integers(2, std::array{requested, device}));
  for (const auto& [value, source, target, reason, type, bytes] : placement.copies) {
    Message copy;
    copy.bytes(1, value).integers(2, std::array{source, target});
    message.message(4, copy.bytes(3, reason).bytes(4, type).integer(5, bytes));
  }
  for (const auto& [node, op_type, device] : placement.fallbacks)
    message.message(5, Message().bytes(1, node).bytes(2, op_type).integer(3, device));
  return message;
}

Placement decode_placement(std::string_view bytes) {
  Placement placement;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: placement.default_device = read_index(field); break;
      case 2: placement.strict = field.integer() != 0; break;
      case 3: placement.nodes.push_back(decode_node(field.bytes())); break;
      case 4: placement.copies.push_back(decode_copy(field.bytes())); break;
      case 5: placement.fallbacks.push_back(decode_fallback(field.bytes())); break;
      default: fail_unknown_field(field, "Placement");
        // clang-format on
    }
  }
  return placement;
}

}  // namespace oarlock::format
