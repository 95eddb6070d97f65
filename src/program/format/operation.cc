#include "program/format/operation.h"

#include <algorithm>
#include <bit>

#include "program/format/fields.h"
#include "program/primitive_table.h"

namespace oarlock::format {
namespace {

// Setting one takes time in proportion to their number.
constexpr size_t kMostAttributes = 1024;

Message encode(const ScalarProgram& program) {
  Message message;
  for (const ScalarInstruction& instruction : program.code) {
    Message entry;
    entry.bytes(1, name_of(instruction.op)).bytes(2, name_of(instruction.dtype));
    entry.integers(3, std::span(instruction.operands).first(arity_of(instruction.op)));
    if (instruction.immediate != 0) entry.integer(4, std::bit_cast<int64_t>(instruction.immediate));
    message.message(1, entry);
  }
  return message;
}

ScalarInstruction decode_scalar_instruction(std::string_view bytes, size_t position) {
  ScalarInstruction instruction;
  std::vector<int32_t> operands;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: instruction.op = read_name(field, "scalar operation", ScalarOp::kSilu,
                                         [](ScalarOp op) { return name_of(op); }); break;
      case 2: instruction.dtype = read_dtype(field); break;
      case 3: operands = read_indices(field); break;
      case 4: instruction.immediate = std::bit_cast<uint64_t>(field.integer()); break;
      default: fail_unknown_field(field, "ScalarInstruction");
        // clang-format on
    }
  }
  // Enough to print it. The shape rule checks the types.
  const auto is_earlier = [&](int32_t operand) { return static_cast<size_t>(operand) < position; };
  if (std::ssize(operands) != arity_of(instruction.op) ||
      !std::ranges::all_of(operands, is_earlier) || !accepts(ScalarOp::kInput, instruction.dtype) ||
      (instruction.op == ScalarOp::kConstant && instruction.dtype == DType::kString)) {
    fail_malformed("a scalar instruction has the wrong operands");
  }
  std::ranges::copy(operands, instruction.operands.begin());
  return instruction;
}

struct AttributeWriter {
  Message& entry;

  void operator()(int64_t value) const { entry.integer(2, value); }
  void operator()(double value) const { entry.wide_number(3, value); }
  void operator()(const std::string& value) const { entry.bytes(4, value); }
  void operator()(const Ints& values) const { entry.integers(5, values); }
  void operator()(const Doubles& values) const {
    Message list;
    for (const double value : values) list.wide_number(1, value);
    entry.message(6, list);
  }
  void operator()(const Strings& values) const {
    Message list;
    for (const std::string& value : values) list.bytes(1, value);
    entry.message(7, list);
  }
  void operator()(const ScalarProgram& program) const { entry.message(8, encode(program)); }
};

Attribute decode_value(const Fields& field) {
  switch (field.tag()) {
    case 2:
      return field.integer();
    case 3:
      return field.wide_number();
    case 4:
      return std::string(field.bytes());
    case 5:
      return read_integers(field);
    case 6: {
      Doubles values;
      for_each_item(field.bytes(),
                    [&](const Fields& item) { values.push_back(item.wide_number()); });
      return values;
    }
    case 7: {
      Strings values;
      for_each_item(field.bytes(), [&](const Fields& item) { values.emplace_back(item.bytes()); });
      return values;
    }
    case 8: {
      ScalarProgram program;
      for_each_item(field.bytes(), [&](const Fields& item) {
        program.code.push_back(decode_scalar_instruction(item.bytes(), program.code.size()));
      });
      if (program.code.empty()) fail_malformed("a scalar program is empty");
      return program;
    }
    default:
      fail_unknown_field(field, "Attribute");
  }
}

}  // namespace

std::string encode_attributes(const Attributes& attributes) {
  Message message;
  for (const auto& [name, value] : attributes.entries()) {
    Message entry;
    entry.bytes(1, name);
    std::visit(AttributeWriter{entry}, value);
    message.message(1, entry);
  }
  return message.encoded();
}

std::string encode_operation(const Operation& op) {
  // What could not be read back is not written.
  OARLOCK_ASSERT(&find_primitive(op.primitive->name) == op.primitive);
  return Message()
      .bytes(1, op.primitive->name)
      .bytes(2, encode_attributes(op.attributes))
      .encoded();
}

Attributes decode_attributes(std::string_view bytes) try {
  Attributes attributes;
  for_each_item(bytes, [&](const Fields& entry) {
    if (attributes.entries().size() == kMostAttributes) fail_malformed("too many attributes");
    std::string_view name;
    Attribute value;
    for (Fields field(entry.bytes()); field.next();) {
      if (field.tag() == 1) {
        name = field.bytes();
      } else {
        value = decode_value(field);
      }
    }
    attributes.set(name, std::move(value));
  });
  return attributes;
} catch (const protobuf::Malformed&) {
  fail_malformed("an attribute cannot be read");
}

Operation decode_operation(std::string_view bytes) try {
  Operation op;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: op.primitive = &find_primitive(field.bytes()); break;
      case 2: op.attributes = decode_attributes(field.bytes()); break;
      default: fail_unknown_field(field, "Operation");
        // clang-format on
    }
  }
  if (!op.primitive) fail_malformed("an operation has no primitive");
  return op;
} catch (const protobuf::Malformed&) {
  fail_malformed("an operation cannot be read");
}

}  // namespace oarlock::format
