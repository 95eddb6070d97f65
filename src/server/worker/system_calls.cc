#include "server/worker/system_calls.h"

#include <algorithm>

#include "api/compile.h"
#include "server/worker/calls.h"

namespace oarlock::server {
namespace {

using rpc::Code;
using rpc::Item;
using rpc::Packet;
using rpc::Tag;

Packet returning(Tag tag, uint64_t word) {
  Packet packet(Code::kReturn);
  return std::move(packet.count(1).item(tag, word));
}

void check_init(rpc::Cursor cursor) {
  const std::string_view version = rpc::chars_of(cursor.read_counted());
  if (version != rpc::kProtocolVersion) {
    fail(ErrorKind::kRpc, "the client speaks version '{}' of the protocol, and this server {}",
         version.substr(0, 32), rpc::kProtocolVersion);
  }
  std::vector<Item> constructor;
  cursor.read_sequence(constructor);
  if (!constructor.empty()) {
    fail(ErrorKind::kRpc,
         "this server takes no session constructor, and is no hop to another: connect directly");
  }
}

uint64_t look_up(Context& context, std::string_view name) {
  for (const std::string_view builtin : {rpc::kCallFunction, rpc::kCancelFunction}) {
    if (name == builtin) return context.handles.add({std::make_shared<Builtin>(builtin)});
  }
  const PackedFunction* function = find_function(context, name);
  return function ? context.handles.add(Closure::wrap(std::ref(*function))) : 0;
}

Packet get_attribute(rpc::WireDevice device, int64_t kind) {
  constexpr int64_t kExists = 0;
  constexpr int64_t kName = 5;
  const std::string name = rpc::name_of(device);
  const bool exists = name == "cpu" || std::ranges::count(available_devices(), name) > 0;
  if (kind == kExists) return returning(Tag::kInt, exists ? 1 : 0);
  if (kind != kName || !exists) return empty_return();
  Packet packet(Code::kReturn);
  return std::move(packet.count(1).string(name));
}

Packet allocate(Context& context, rpc::WireDevice device, int64_t size) {
  Layout layout = Layout::dense(DType::kUInt8, {size});
  Ref<Buffer> buffer = context.allocate(layout.bytes(), context.space_of(device));
  const Tensor memory{std::move(layout), std::move(buffer), 0};
  return returning(Tag::kPointer, context.handles.add(memory, true));
}

void copy_among(HandleTable& handles, const rpc::WireTensor& from, const rpc::WireTensor& to) {
  if (from.bytes() != to.bytes())
    fail(ErrorKind::kInput, "cannot copy {} bytes to a tensor of {}", from.bytes(), to.bytes());
  const Tensor target = handles.writable(to.handle, to.offset, to.bytes());
  copy_bytes(handles.readable(from.handle, from.offset, from.bytes()), target);
}

}  // namespace

Packet empty_return() {
  Packet packet(Code::kReturn);
  return std::move(packet.count(1).tag(Tag::kNone));
}

Packet carry_out_system_call(Context& context, Code code, rpc::ByteSpan body) {
  if (code == Code::kInitServer) {
    check_init(rpc::Cursor(body));
    return empty_return();
  }
  std::vector<Item> items;
  rpc::Cursor(body).read_sequence(items);
  const auto item = [&](size_t index) -> const Item& {
    if (index < items.size()) return items[index];
    fail(ErrorKind::kInput, "request {} has too few arguments", static_cast<int>(code));
  };
  switch (code) {
    case Code::kGetGlobalFunction:
      return returning(Tag::kPointer, look_up(context, item(0).as_string()));
    case Code::kFreeHandle:
    case Code::kFreeData:
      context.handles.remove(item(code == Code::kFreeData ? 1 : 0).as_handle());
      return empty_return();
    case Code::kGetAttribute:
      return get_attribute(item(0).as_device(), item(1).as_int());
    case Code::kAllocate:
      return allocate(context, item(0).as_device(), item(1).as_int());
    case Code::kAllocateWithScope: {
      const rpc::WireTensor tensor = item(0).as_tensor();
      if (item(1).tag != Tag::kNone && item(1).as_string() != "global")
        fail(ErrorKind::kDevice, "the memory scope '{}' is not supported", item(1).as_string());
      return allocate(context, tensor.device, static_cast<int64_t>(tensor.bytes()));
    }
    case Code::kCopyAmongRemote:
      copy_among(context.handles, item(0).as_tensor(), item(1).as_tensor());
      return empty_return();
    // A request is over when it is answered, so every stream is the default one, and is idle.
    case Code::kCreateStream:
    case Code::kGetCurrentStream:
      return returning(Tag::kPointer, 0);
    case Code::kSetDevice:
    case Code::kSynchronize:
    case Code::kFreeStream:
    case Code::kSetStream:
      context.space_of(item(0).as_device());
      return empty_return();
    default:
      fail(ErrorKind::kRpc, "{} is not the code of a request", static_cast<int>(code));
  }
}

}  // namespace oarlock::server
