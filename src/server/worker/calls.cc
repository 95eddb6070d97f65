#include "server/worker/calls.h"

#include "core/module.h"

namespace oarlock::server {
namespace {

using rpc::Item;
using rpc::object_in;
using rpc::Packet;
using rpc::Tag;

// A device, a data type or a pointer, which no Value can be. It is only ever handed back.
struct Literal final : Object {
  explicit Literal(const Item& item) : item(item) {}

  Item item;
};

Tag kind_of(const Value& value) {
  if (value.is_list()) return Tag::kArray;
  if (object_in<Closure>(value)) return Tag::kFunction;
  return object_in<Module>(value) ? Tag::kModule : Tag::kObject;
}

std::string device_of(const Tensor& tensor) {
  return std::string(tensor.buffer->space() ? tensor.buffer->space()->name() : "cpu");
}

// TVM's own convention.

Tensor borrow_tensor(const Context& context, const rpc::WireTensor& tensor) {
  const std::optional<DType> dtype = rpc::to_dtype(tensor.type);
  if (!dtype) {
    fail(ErrorKind::kInput, "tensors of DLPack type {} with {} bits and {} lanes are not supported",
         tensor.type.code, tensor.type.bits, tensor.type.lanes);
  }
  return context.handles.view(tensor.handle, Layout::dense(*dtype, tensor.shape), tensor.offset);
}

Value to_value(const Context& context, const Item& item, const Ref<Buffer>& body) {
  switch (item.tag) {
    case Tag::kNone:
      return {};
    case Tag::kInt:
    case Tag::kBool:
      return item.as_int();
    case Tag::kFloat:
      return std::bit_cast<double>(item.word);
    case Tag::kString:
      return std::string(item.as_string());
    case Tag::kBytes:
      return rpc::Bytes::wrap(item.bytes, body);
    case Tag::kDescriptor:
      return borrow_tensor(context, item.as_tensor());
    case Tag::kFunction:
    case Tag::kModule:
    case Tag::kReference:
      return context.handles.at(item.word);
    default:
      return {std::make_shared<Literal>(item)};
  }
}

Packet start_result(Tag type, size_t values = 1) {
  Packet packet(rpc::Code::kReturn);
  packet.count(1 + values).item(Tag::kInt, static_cast<int64_t>(type));
  return packet;
}

Packet tensor_result(Context& context, const Tensor& tensor) {
  const std::optional<rpc::WireType> type = rpc::to_wire_type(tensor.dtype());
  if (!type) fail(ErrorKind::kInput, "TVM's client cannot be given {}", name_of(tensor.dtype()));
  const uint64_t handle = context.handles.add(tensor);
  Packet packet = start_result(Tag::kTensor, 2);
  packet.tag(Tag::kDescriptor)
      .write_tensor({handle, rpc::to_wire_device(device_of(tensor)), *type, tensor.shape()})
      .item(Tag::kPointer, handle);
  return packet;
}

Packet to_result(Context& context, const Value& value) {
  if (value.is_none()) return std::move(start_result(Tag::kNone).tag(Tag::kNone));
  if (value.is_int()) return std::move(start_result(Tag::kInt).item(Tag::kInt, value.as_int()));
  if (value.is_double())
    return std::move(start_result(Tag::kFloat).item(Tag::kFloat, value.as_double()));
  if (value.is_string())
    return std::move(start_result(Tag::kOwnedString).string(value.as_string()));
  if (value.is_tensor()) return tensor_result(context, value.as_tensor());
  if (const auto* bytes = object_in<rpc::Bytes>(value))
    return std::move(start_result(Tag::kOwnedBytes).open_bytes().refer(bytes->view, bytes->owner));
  if (const Literal* literal = object_in<Literal>(value))
    return std::move(start_result(literal->item.tag).item(literal->item.tag, literal->item.word));
  return std::move(start_result(kind_of(value)).item(Tag::kPointer, context.handles.add(value)));
}

// That of `oarlock.call`.

class HandleReferences final : public rpc::References {
 public:
  explicit HandleReferences(HandleTable& handles) : handles_(handles) {}

  std::optional<rpc::Reference> to_reference(const Value& value) override {
    if (value.is_tensor()) return {};
    const Resident* resident = object_in<Resident>(value);
    if (!resident) return rpc::Reference{handles_.add(value), kind_of(value)};
    const Tensor& tensor = resident->tensor;
    return rpc::Reference{handles_.add(tensor), Tag::kTensor, tensor.layout, 0, device_of(tensor)};
  }

  Value from_reference(const rpc::Reference& reference) override {
    if (reference.kind != Tag::kTensor) return handles_.at(reference.handle);
    const Tensor& held = handles_.at(reference.handle).as_tensor();
    const bool is_whole = reference.offset == 0 && reference.layout.dtype == held.dtype() &&
                          reference.layout.shape == held.shape();
    if (takes_gaps && is_whole) return held;
    return handles_.view(reference.handle, reference.layout, reference.offset);
  }

  // Whether a cache is passed as it lies, with its room to grow.
  bool takes_gaps = false;

 private:
  HandleTable& handles_;
};

const PackedFunction& callee_of(const Context& context, const Value& function) {
  if (!function.is_string()) return expect_object<Closure>(function, "a function").function;
  if (const PackedFunction* found = find_function(context, function.as_string())) return *found;
  fail(ErrorKind::kRpc, "the server has no function named '{}'", function.as_string());
}

Packet call_encoded(Context& context, std::span<const Item> items, const Ref<Buffer>& body) {
  if (items.size() != 1 || items[0].tag != Tag::kBytes)
    fail(ErrorKind::kInput, "'{}' takes one argument, of bytes", rpc::kCallFunction);
  HandleReferences references(context.handles);
  rpc::Cursor cursor(items[0].bytes);
  const Value function = rpc::decode(cursor, body, references, 0);
  references.takes_gaps = function.is_string() && function.as_string() == "oarlock.session.run";
  Value arguments = rpc::decode(cursor, body, references, 0);
  while (!cursor.rest().empty()) context.handles.remove(cursor.read<uint64_t>());
  const Value result = callee_of(context, function)(arguments.mutable_list());
  Packet packet = start_result(Tag::kOwnedBytes);
  rpc::encode(result, packet.open_bytes(), references);
  return packet;
}

}  // namespace

Packet carry_out_call(Context& context, const Ref<Buffer>& body) {
  rpc::Cursor cursor({body->host(), body->size()});
  const Value function = context.handles.at(cursor.read<uint64_t>());
  std::vector<Item> items;
  cursor.read_sequence(items);
  if (const Builtin* builtin = object_in<Builtin>(function)) {
    // A cancellation has done its work by now, while it was waiting.
    return builtin->name == rpc::kCallFunction ? call_encoded(context, items, body)
                                               : to_result(context, {});
  }
  const PackedFunction& callee = expect_object<Closure>(function, "a function").function;
  Value::List arguments;
  for (const Item& item : items) arguments.push_back(to_value(context, item, body));
  return to_result(context, callee(arguments));
}

bool is_cancellation(const Context& context, rpc::ByteSpan body, int64_t number) {
  constexpr size_t kSize = 24;  // A handle, and a sequence of one Int.
  if (body.size() != kSize) return false;
  const Value* function = context.handles.find(rpc::Cursor(body).read<uint64_t>());
  const Builtin* builtin = function ? object_in<Builtin>(*function) : nullptr;
  return builtin && builtin->name == rpc::kCancelFunction &&
         rpc::Cursor(body.last(sizeof(number))).read<int64_t>() == number;
}

}  // namespace oarlock::server
