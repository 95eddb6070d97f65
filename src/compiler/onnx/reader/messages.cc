#include "compiler/onnx/reader/messages.h"

#include <algorithm>
#include <climits>
#include <cstring>

#include "base/error.h"
#include "compiler/onnx/reader/wire.h"

namespace oarlock::onnx {
namespace {

// Attributes are searched by name, which is quadratic in their number.
constexpr size_t kMostAttributes = 1024;

using enum AttributeValue::Kind;

// The field that holds each kind.
constexpr std::pair<uint32_t, AttributeValue::Kind> kAttributeFields[] = {
    {2, kFloat},  {3, kInt},  {4, kString},  {5, kTensor}, {6, kGraph},
    {7, kFloats}, {8, kInts}, {9, kStrings}, {14, kType},  {22, kSparseTensor},
};

std::string_view normal_domain(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

void add_attribute(std::string_view message, std::vector<AttributeMessage>& attributes) {
  if (attributes.size() == kMostAttributes) {
    fail(ErrorKind::kModel, "a node or function has more than {} attributes", kMostAttributes);
  }
  AttributeMessage attribute{.whole = message};
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) attribute.name = field.bytes();
    if (field.tag() == 21) attribute.reference = field.bytes();
  }
  attributes.push_back(attribute);
}

// Of several imports of one domain, the highest counts.
void add_opset(std::string_view message, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) domain = normal_domain(field.bytes());
    if (field.tag() == 2) version = field.integer();
  }
  int& known = opsets[std::string(domain)];
  known = static_cast<int>(std::clamp<int64_t>(version, known, INT_MAX));
}

void add_function(std::string_view message, ModelMessage& model) {
  FunctionKey key;
  auto& [domain, name, overload] = key;
  FunctionMessage function;
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) name = field.bytes();
    if (field.tag() == 4) function.inputs.push_back(field.bytes());
    if (field.tag() == 5) function.outputs.push_back(field.bytes());
    if (field.tag() == 7) function.nodes.push_back(field.bytes());
    if (field.tag() == 9) add_opset(field.bytes(), function.opsets);
    if (field.tag() == 10) domain = normal_domain(field.bytes());
    if (field.tag() == 11) add_attribute(field.bytes(), function.defaults);
    if (field.tag() == 13) overload = field.bytes();
  }
  model.functions[key] = std::move(function);
}

}  // namespace

AttributeValue parse_attribute(std::string_view message) {
  AttributeValue value;
  for (Fields field(message); field.next();) {
    if (field.tag() == 20) value.kind = field.integer();
  }
  for (Fields field(message); field.next();) {
    const auto* entry =
        std::ranges::find(kAttributeFields, field.tag(), [](auto& e) { return e.first; });
    if (entry == std::end(kAttributeFields)) continue;
    // Old files leave the kind to be seen from the field that is set.
    if (value.kind == kUndefined) value.kind = entry->second;
    if (value.kind != entry->second) continue;
    if (value.kind == kFloat) {
      value.number = field.number();
    } else if (value.kind == kInt) {
      value.integer = field.integer();
    } else if (value.kind == kInts) {
      field.append_integers(value.integers);
    } else if (value.kind == kStrings) {
      value.strings.emplace_back(field.bytes());
    } else if (value.kind == kFloats) {
      const std::string_view run = field.fixed(sizeof(float));
      for (size_t offset = 0; offset < run.size(); offset += sizeof(float)) {
        float number = 0;
        std::memcpy(&number, run.data() + offset, sizeof(float));
        value.numbers.push_back(number);
      }
    } else {
      value.bytes = field.bytes();
    }
  }
  return value;
}

NodeMessage parse_node(std::string_view message) {
  NodeMessage node;
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) node.inputs.push_back(field.bytes());
    if (field.tag() == 2) node.outputs.push_back(field.bytes());
    if (field.tag() == 3) node.name = field.bytes();
    if (field.tag() == 4) node.op_type = field.bytes();
    if (field.tag() == 5) add_attribute(field.bytes(), node.attributes);
    if (field.tag() == 7) node.domain = normal_domain(field.bytes());
    if (field.tag() == 8) node.overload = field.bytes();
  }
  return node;
}

ModelMessage parse_model(std::string_view message) {
  ModelMessage model;
  int64_t ir_version = 0;
  const auto describe = [&](const char* key, std::string_view value) {
    if (!value.empty()) model.metadata.emplace(key, value);
  };
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) ir_version = field.integer();
    if (field.tag() == 2) describe("producer_name", field.bytes());
    if (field.tag() == 3) describe("producer_version", field.bytes());
    if (field.tag() == 4) describe("domain", field.bytes());
    if (field.tag() == 5 && field.integer() != 0) {
      describe("version", std::to_string(field.integer()));
    }
    if (field.tag() == 6) describe("description", field.bytes());
    if (field.tag() == 7) model.graph = field.bytes();
    if (field.tag() == 8) add_opset(field.bytes(), model.opsets);
    if (field.tag() == 14) {
      const auto [key, value] = read_key_and_value(field.bytes());
      model.metadata[std::string(key)] = value;
    }
    if (field.tag() == 25) add_function(field.bytes(), model);
  }
  // Opsets came with IR version 3.
  if (ir_version == 1 || ir_version == 2) model.opsets.emplace("", 1);
  return model;
}

}  // namespace oarlock::onnx
