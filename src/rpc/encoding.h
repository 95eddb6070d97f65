// Values as bytes, for `oarlock.call`: lists, strings and tensors of every type, which TVM's
// sequences cannot carry. Decoding is a function of the bytes alone, and trusts none of them.
#pragma once

#include <optional>
#include <string>

#include "core/value.h"
#include "rpc/wire.h"

namespace oarlock::rpc {

// Raised when a change to the encoding or to a function would mislead an older peer.
constexpr int64_t kExtensionVersion = 1;
constexpr std::string_view kCallFunction = "oarlock.call";
constexpr std::string_view kCancelFunction = "oarlock.cancel";

// Bytes as a Value.
struct Bytes final : Object {
  // `view` lies in `owner`, or outlasts every use of the value.
  static Value wrap(ByteSpan view, Ref<Buffer> owner = {});
  // Throws an input error if the value is something else.
  static const Bytes& of(const Value& value);

  ByteSpan view;
  Ref<Buffer> owner;
};

// The object of that class which a value holds, or null.
template <class T>
T* object_in(const Value& value) {
  return value.is_object() ? dynamic_cast<T*>(value.as_object().get()) : nullptr;
}

// Something that stays on the server.
struct Reference {
  uint64_t handle = 0;
  Tag kind = Tag::kObject;  // Or kFunction, kModule or kTensor.
  // A tensor is dense, and starts `offset` bytes into what the handle stands for.
  Layout layout;
  uint64_t offset = 0;
  std::string device;
};

// What references mean at one end of a connection.
class References {
 public:
  virtual ~References() = default;
  // Is asked about each tensor and object. Nothing means that a tensor's contents are to travel.
  virtual std::optional<Reference> to_reference(const Value& value) = 0;
  virtual Value from_reference(const Reference& reference) = 0;
};

// The packet holds on to the buffers of large tensors and bytes, and does not copy them.
void encode(const Value& value, Packet& packet, References& references);

// `cursor` reads within `body`. Tensors of `least_shared` bytes or more stay there, and hold on to
// it; smaller ones are copied.
Value decode(Cursor& cursor, const Ref<Buffer>& body, References& references, size_t least_shared);

}  // namespace oarlock::rpc
