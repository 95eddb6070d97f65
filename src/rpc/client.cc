#include "rpc/client.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "rpc/link.h"

namespace oarlock::rpc {
namespace {

// Copies are cut up to stay within the limit on packets.
constexpr size_t kLongestCopy = size_t{256} << 20;

std::atomic<bool> is_connecting_forbidden = false;

struct RemoteBuffer final : Buffer {
  RemoteBuffer(MemorySpace& space, size_t size, std::shared_ptr<Client> client, uint64_t handle)
      : Buffer(space, size), object(std::move(client), handle, Tag::kTensor) {}

  RemoteObject object;
};

ByteSpan view_of(const Buffer& buffer) { return {buffer.host(), buffer.size()}; }

std::vector<Item> items_of(const Reply& reply) {
  std::vector<Item> items;
  if (reply.code == Code::kReturn) Cursor(view_of(*reply.body)).read_sequence(items);
  if (items.empty()) fail(ErrorKind::kRpc, "the server's reply holds no value");
  return items;
}

void shake_hands(Stream& stream, const ConnectOptions& options, const Patience& patience) {
  const std::string greeting = format_greeting({options.key, options.lease_seconds});
  if (options.key.find_first_of(" \t\r\n") != std::string::npos ||
      greeting.size() > kLongestGreeting)
    fail(ErrorKind::kRpc, "'{}' cannot be a key: it is too long, or has spaces", options.key);
  stream.write(bytes_of(frame_handshake(greeting)), patience);
  const auto answer = static_cast<int32_t>(stream.read_answer(patience));
  if (answer == kHandshakeBusy)
    fail(ErrorKind::kRpc, "{} is busy: it has as many clients as it allows", stream.peer());
  if (answer == kHandshakeWrongKey) {
    fail(ErrorKind::kRpc,
         "{} refused the key '{}': give the one that it was started with or, if it has a tracker, "
         "lease it there",
         stream.peer(), options.key);
  }
  const uint32_t length = answer == kHandshakeMagic ? stream.read_answer(patience) : ~0U;
  if (length > kLongestGreeting) fail(ErrorKind::kRpc, "{} is not a device server", stream.peer());
  std::vector<std::byte> text(length);
  stream.read(text, patience);
}

}  // namespace

class Client::Space final : public MemorySpace {
 public:
  Space(Client& client, const std::string& device)
      : client_(client),
        device_(to_wire_device(device)),
        name_(fmt::format("rpc://{}/{}", client.address().text(), device)) {}

  std::string_view name() const override { return name_; }

  Ref<Buffer> allocate(size_t size) override {
    Packet packet(Code::kAllocate);
    packet.count(4).item(Tag::kDevice, device_).item(Tag::kInt, size);
    packet.item(Tag::kInt, kBufferAlignment).tag(Tag::kDataType).write(WireType{}).write(0);
    return adopt(items_of(client_.send(std::move(packet)).get_reply({}))[0].as_handle(), size);
  }

  void write(Buffer& target, size_t offset, ByteSpan bytes) override {
    for (size_t done = 0; done < bytes.size(); done += kLongestCopy) {
      const ByteSpan part = bytes.subspan(done, std::min(kLongestCopy, bytes.size() - done));
      Packet packet = copy_packet(Code::kCopyToRemote, target, offset + done, part.size());
      client_.send(std::move(packet.refer(part))).get_reply({});
    }
  }

  void read(const Buffer& source, size_t offset, std::span<std::byte> bytes) override {
    for (size_t done = 0; done < bytes.size(); done += kLongestCopy) {
      const auto part = bytes.subspan(done, std::min(kLongestCopy, bytes.size() - done));
      Packet packet = copy_packet(Code::kCopyFromRemote, source, offset + done, part.size());
      if (client_.send(std::move(packet), part).get_reply({}).body->host() != part.data())
        fail(ErrorKind::kRpc, "{} sent the wrong number of bytes", client_.connection_.peer());
    }
  }

  Ref<Buffer> adopt(uint64_t handle, size_t size) {
    return Ref<Buffer>(new RemoteBuffer(*this, size, client_.shared_from_this(), handle));
  }

 private:
  Packet copy_packet(Code code, const Buffer& buffer, size_t offset, uint64_t size) const {
    const uint64_t handle = static_cast<const RemoteBuffer&>(buffer).object.handle;
    Packet packet(code);
    packet.write_tensor({handle, device_, {}, {static_cast<int64_t>(size)}, offset}).write(size);
    return packet;
  }

  Client& client_;
  WireDevice device_;
  std::string name_;
};

RemoteObject::~RemoteObject() {
  const std::lock_guard lock(client->mutex_);
  try {
    client->released_.push_back(handle);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it goes with the connection.
  }
}

Call::~Call() {
  if (!request_) return;
  try {
    // The result is still read, so that what it refers to is released.
    client_->connection_.abandon(
        request_, [client = std::weak_ptr(client_), has_value = has_value_](const Reply& reply) {
          try {
            if (const auto alive = client.lock(); alive && has_value && !reply.error)
              alive->read_result(reply);
          } catch (...) {  // NOLINT(bugprone-empty-catch): nobody is left to tell.
          }
        });
    if (has_value_) client_->cancel(Connection::number_of(request_));
  } catch (...) {
    client_->close();
  }
}

Reply Call::get_reply(const Patience& patience) {
  std::optional<Reply> reply = client_->connection_.wait(request_, patience);
  if (!reply) fail(ErrorKind::kTimeout, "{} did not answer in time", client_->connection_.peer());
  request_.reset();
  if (reply->error) throw Error(*reply->error);
  return std::move(*reply);
}

Value Call::get(const Patience& patience) { return client_->read_result(get_reply(patience)); }

Client::Client(Address address, std::unique_ptr<Stream> stream, std::optional<double> lease_seconds)
    : address_(std::move(address)), connection_(std::move(stream), lease_seconds) {}

Client::~Client() = default;

void Client::forbid_connecting() { is_connecting_forbidden = true; }

std::shared_ptr<Client> Client::connect(const ConnectOptions& options) {
  if (is_connecting_forbidden)
    fail(ErrorKind::kDevice, "a server uses only its own devices, and connects to no other server");
  const Patience patience = options.patience.at_most(kHandshakeSeconds);
  auto stream = Stream::connect(options.address, "server", options.security, patience);
  shake_hands(*stream, options, patience);
  auto client = std::make_shared<Client>(options.address, std::move(stream), options.lease_seconds);
  try {
    client->introduce(options.patience.at_most(kHandshakeSeconds));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kCancelled) throw;
    throw Error(ErrorKind::kRpc, error.what());
  }
  return client;
}

void Client::introduce(const Patience& patience) {
  Packet packet(Code::kInitServer);
  packet.write_counted(kProtocolVersion).count(0);
  send(std::move(packet)).get_reply(patience);
  call_handle_ = items_of(look_up(kCallFunction).get_reply(patience))[0].as_handle();
  if (!has_extensions()) return;
  Call cancel = look_up(kCancelFunction);
  Call hello = start(std::string("oarlock.hello"), {kExtensionVersion});
  cancel_handle_ = items_of(cancel.get_reply(patience))[0].as_handle();
  hello.get(patience);
  connection_.start_heartbeats([client = weak_from_this()] {
    if (const auto alive = client.lock()) alive->flush_released();
  });
}

Call Client::send(Packet packet, std::span<std::byte> target) {
  if (packet.size() > kLongestPacket) {
    fail(ErrorKind::kInput, "a call can carry {} MiB, but this one has {} MiB",
         kLongestPacket >> 20, packet.size() >> 20);
  }
  return {shared_from_this(), connection_.send(std::move(packet), target)};
}

Call Client::look_up(std::string_view name) {
  Packet packet(Code::kGetGlobalFunction);
  return send(std::move(packet.count(1).string(name)));
}

Value Client::find_function(std::string_view name, const Patience& patience) {
  const uint64_t handle = items_of(look_up(name).get_reply(patience))[0].as_handle();
  return handle == 0 ? Value() : from_reference({handle, Tag::kFunction});
}

Call Client::start(const Value& function, Value::List arguments) {
  Packet packet(Code::kCall);
  if (has_extensions()) {
    packet.write(call_handle_).count(1).open_bytes();
    encode(function, packet, *this);
    encode(std::move(arguments), packet, *this);
    if (packet.size() > kLargeCall) {
      flush_released();
    } else {
      for (const uint64_t handle : take_released()) packet.write(handle);
    }
  } else {
    packet = plain_call(function, arguments);
  }
  Call call = send(std::move(packet));
  call.has_value_ = true;
  return call;
}

int64_t Client::post(const Value& function, Value::List arguments, Done done) {
  Call call = start(function, std::move(arguments));
  connection_.then(call.request_, [self = shared_from_this(), done = std::move(done)](Reply reply) {
    Value result;
    try {
      if (!reply.error) result = self->read_result(reply);
    } catch (...) {
      reply.error = current_error();
    }
    done(std::move(result), std::move(reply.error));
  });
  return Connection::number_of(std::exchange(call.request_, nullptr));
}

void Client::cancel(int64_t number) {
  if (cancel_handle_ == 0) return;
  Packet packet(Code::kCall);
  send(std::move(packet.write(cancel_handle_).count(1).item(Tag::kInt, number)));
}

Packet Client::plain_call(const Value& function, const Value::List& arguments) {
  if (function.is_string()) {
    fail(ErrorKind::kRpc, "{} is not Oarlock's, and has no function '{}': start `oarlock serve`",
         connection_.peer(), function.as_string());
  }
  for (const uint64_t handle : take_released()) {
    Packet packet(Code::kFreeHandle);
    send(std::move(packet.count(1).item(Tag::kPointer, handle))).get_reply({});
  }
  const auto reference_to = [this](const Value& value) {
    if (value.is_object()) return to_reference(value).value();
    fail(ErrorKind::kInput, "{} is not Oarlock's, and cannot be sent {}", connection_.peer(),
         value.describe());
  };
  Packet packet(Code::kCall);
  packet.write(reference_to(function).handle).count(arguments.size());
  for (const Value& value : arguments) {
    if (value.is_none()) {
      packet.tag(Tag::kNone);
    } else if (value.is_int()) {
      packet.item(Tag::kInt, value.as_int());
    } else if (value.is_double()) {
      packet.item(Tag::kFloat, value.as_double());
    } else if (value.is_string()) {
      packet.string(value.as_string());
    } else if (const Bytes* bytes = object_in<Bytes>(value)) {
      packet.tag(Tag::kBytes).write(uint64_t{bytes->view.size()}).refer(bytes->view, bytes->owner);
    } else if (const Reference reference = reference_to(value); reference.kind == Tag::kObject) {
      packet.tag(Tag::kReference).item(Tag::kReference, reference.handle);
    } else {
      packet.item(reference.kind, reference.handle);
    }
  }
  return packet;
}

Value Client::read_result(const Reply& reply) {
  const std::vector<Item> items = items_of(reply);
  if (items.size() < 2) fail(ErrorKind::kRpc, "the server's reply holds no result");
  if (!has_extensions()) return read_plain_result(items, reply.body);
  Cursor cursor(items[1].bytes);
  // A small result that is kept must not keep a large reply alive.
  Value result = decode(cursor, reply.body, *this, reply.body->size() / 4);
  cursor.expect_end();
  return result;
}

Value Client::read_plain_result(std::span<const Item> items, const Ref<Buffer>& body) {
  const Item& item = items.back();
  const auto type = static_cast<Tag>(std::clamp<int64_t>(items[0].as_int(), 0, 255));
  switch (item.tag) {
    case Tag::kNone:
      return {};
    case Tag::kFloat:
      return std::bit_cast<double>(item.word);
    case Tag::kString:
      return std::string(item.as_string());
    case Tag::kBytes:
      return Bytes::wrap(item.bytes, body);
    default:
      if (type < Tag::kObject) return static_cast<int64_t>(item.word);
      const bool is_special = type == Tag::kFunction || type == Tag::kModule;
      return from_reference({item.word, is_special ? type : Tag::kObject});
  }
}

std::vector<uint64_t> Client::take_released() {
  const std::lock_guard lock(mutex_);
  return std::exchange(released_, {});
}

void Client::flush_released() {
  if (const std::lock_guard lock(mutex_); released_.empty()) return;
  try {
    post(std::string("oarlock.nothing"), {}, [](const Value&, const std::optional<Error>&) {});
  } catch (...) {
    close();
  }
}

MemorySpace& Client::space(const std::string& device) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Space>& space = spaces_[device];
  if (!space) space = std::make_unique<Space>(*this, device);
  return *space;
}

std::optional<Reference> Client::to_reference(const Value& value) {
  if (value.is_tensor()) {
    const Tensor& tensor = value.as_tensor();
    const auto* buffer = dynamic_cast<const RemoteBuffer*>(tensor.buffer.get());
    if (!buffer || buffer->object.client.get() != this) return {};
    OARLOCK_ASSERT(tensor.layout.is_dense());
    return Reference{buffer->object.handle, Tag::kTensor, tensor.layout, tensor.offset};
  }
  const RemoteObject* object = object_in<RemoteObject>(value);
  if (!object || object->client.get() != this)
    fail(ErrorKind::kInput, "an argument does not belong to this connection");
  return Reference{object->handle, object->kind};
}

Value Client::from_reference(const Reference& reference) {
  if (reference.kind != Tag::kTensor)
    return {std::make_shared<RemoteObject>(shared_from_this(), reference.handle, reference.kind)};
  auto& home = static_cast<Space&>(space(reference.device));
  return Tensor{reference.layout, home.adopt(reference.handle, reference.layout.bytes()), 0};
}

}  // namespace oarlock::rpc
