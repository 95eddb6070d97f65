#include "program/custom_call.h"

#include <algorithm>

#include "program/format/fields.h"
#include "program/format/operation.h"

namespace oarlock {
namespace {

using format::fail_malformed;
using format::Fields;

[[noreturn]] void fail_unreadable() { fail_malformed("a custom operator's call cannot be read"); }

std::string_view bytes_of(const Tensor& encoded) {
  if (encoded.dtype() != DType::kUInt8) fail_unreadable();
  return {encoded.data<char>(), encoded.layout.bytes()};
}

// The numbers of encode_promises(), one at a time.
class Numbers {
 public:
  explicit Numbers(const Tensor& encoded) {
    if (encoded.dtype() != DType::kInt64) fail_unreadable();
    rest_ = {encoded.data<int64_t>(), static_cast<size_t>(encoded.count())};
  }

  int64_t next() {
    if (rest_.empty()) fail_unreadable();
    const int64_t number = rest_[0];
    rest_ = rest_.subspan(1);
    return number;
  }

 private:
  std::span<const int64_t> rest_;
};

int64_t next_size(Numbers& numbers, std::span<const Value> inputs) {
  const int64_t input = numbers.next();
  const int64_t value = numbers.next();
  if (input < 0) return value;
  if (input >= std::ssize(inputs)) fail_unreadable();
  const Tensor& like = inputs[input].as_tensor();
  if (value < 0 || value >= like.rank()) fail_unreadable();
  return like.shape()[value];
}

}  // namespace

std::string qualified_name(std::string_view domain, std::string_view op_type) {
  return fmt::format("{}{}{}", domain, domain.empty() ? "" : ".", op_type);
}

Tensor encode_custom_node(const SourceNode& node) {
  format::Message message;
  message.bytes(1, node.name).bytes(2, node.domain).bytes(3, node.op_type).integer(4, node.opset);
  for (const std::string& input : node.inputs) message.bytes(5, input);
  for (const std::string& output : node.outputs) message.bytes(6, output);
  message.bytes(7, format::encode_attributes(node.attributes));
  for (const auto& entry : node.tensors) message.bytes(8, entry.first);
  Tensor encoded = Tensor::allocate(DType::kUInt8, {std::ssize(message.encoded())});
  std::ranges::copy(message.encoded(), encoded.data<char>());
  return encoded;
}

SourceNode decode_custom_node(const Tensor& encoded) try {
  SourceNode node;
  for (Fields field(bytes_of(encoded)); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: node.name = field.bytes(); break;
      case 2: node.domain = field.bytes(); break;
      case 3: node.op_type = field.bytes(); break;
      case 4: node.opset = format::read_index(field); break;
      case 5: node.inputs.emplace_back(field.bytes()); break;
      case 6: node.outputs.emplace_back(field.bytes()); break;
      case 7: node.attributes = format::decode_attributes(field.bytes()); break;
      case 8: node.tensors.emplace(field.bytes(), Tensor{}); break;
      default: format::fail_unknown_field(field, "CustomNode");
        // clang-format on
    }
  }
  return node;
} catch (const protobuf::Malformed&) {
  fail_unreadable();
}

std::string_view name_of_custom_node(const Tensor& encoded) try {
  Fields field(bytes_of(encoded));
  if (!field.next() || field.tag() != 1) fail_unreadable();
  return field.bytes();
} catch (const protobuf::Malformed&) {
  fail_unreadable();
}

Tensor encode_promises(std::span<const Promise> promises) {
  Ints numbers;
  for (const Promise& promise : promises) {
    numbers.push_back(as_attribute(promise.dtype));
    numbers.push_back(promise.ranked ? std::ssize(promise.shape) : -1);
    for (const auto& [input, value] : promise.shape) numbers.insert(numbers.end(), {input, value});
  }
  return Tensor::from_ints(DType::kInt64, {std::ssize(numbers)}, numbers);
}

void check_promises(const Tensor& encoded, std::span<const Value> inputs,
                    std::span<const Value> outputs) {
  Numbers numbers(encoded);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<DType> dtype = dtype_from_onnx(numbers.next());
    const int64_t rank = numbers.next();
    Shape shape;
    for (int64_t axis = 0; axis < rank; ++axis) shape.push_back(next_size(numbers, inputs));
    if (dtype.value_or(DType::kUnknown) == DType::kUnknown) continue;

    const Tensor* given = outputs[i].is_tensor() ? &outputs[i].as_tensor() : nullptr;
    const auto fits = [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; };
    if (given && given->dtype() == dtype &&
        (rank < 0 || std::ranges::equal(given->shape(), shape, fits)))
      continue;
    DeclaredType promised{TypeKind::kTensor, false, *dtype, rank >= 0, {}};
    for (const int64_t size : shape) promised.shape.push_back({size, ""});
    fail(ErrorKind::kModel, "output {} was inferred to be {}, but is {}", i, to_string(promised),
         given ? fmt::format("{}{}", name_of(given->dtype()), to_string(given->shape()))
               : std::string(outputs[i].describe()));
  }
}

}  // namespace oarlock
