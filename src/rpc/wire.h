// The bytes of TVM's RPC protocol, as of its release 0.22. Nothing here touches a socket: parsing
// is a function of the bytes alone, and what is malformed is an RPC error.
#pragma once

#include <bit>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"

namespace oarlock::rpc {

static_assert(std::endian::native == std::endian::little, "the protocol is little-endian");

using ByteSpan = std::span<const std::byte>;

inline ByteSpan bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view chars_of(ByteSpan bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The first word of a handshake, in either direction.
constexpr int32_t kHandshakeMagic = 0xFF271;
constexpr int32_t kHandshakeBusy = 0xFF272;
constexpr int32_t kHandshakeWrongKey = 0xFF273;
constexpr size_t kLongestGreeting = 1024;
constexpr std::string_view kProtocolVersion = "0.8.0";

// A packet is a length of 8 bytes, a code of 4, and a body. A length of zero is a heartbeat.
constexpr size_t kLengthSize = 8;
constexpr size_t kCodeSize = 4;
constexpr size_t kHeaderSize = kLengthSize + kCodeSize;
constexpr uint64_t kLongestPacket = uint64_t{2} << 30;
constexpr size_t kMostItems = 65536;  // In a sequence.
constexpr int kHighestRank = 64;

// An Exception that starts with one of these is the last packet of its connection.
constexpr std::string_view kLeaseExpiredPrefix = "RPCSessionTimeoutError: ";
constexpr std::string_view kClosedPrefix = "RPCSessionClosed: ";

enum class Code : uint8_t {
  kShutdown = 1,
  kInitServer,
  kCall,
  kReturn,
  kException,
  kCopyFromRemote,
  kCopyToRemote,
  kCopyAck,
  kGetGlobalFunction,
  kFreeHandle,
  kSetDevice,
  kGetAttribute,
  kAllocate,
  kFreeData,
  kSynchronize,
  kCopyAmongRemote,
  kAllocateWithScope,
  kCreateStream,
  kFreeStream,
  kSetStream,
  kGetCurrentStream,
};

Code to_code(int32_t number);

enum class Tag : uint8_t {
  kNone = 0,
  kInt = 1,
  kBool = 2,
  kFloat = 3,
  kPointer = 4,
  kDataType = 5,
  kDevice = 6,
  kDescriptor = 7,
  kString = 8,
  kBytes = 9,
  kSmallString = 11,
  kSmallBytes = 12,
  kObject = 64,
  kOwnedString = 65,
  kOwnedBytes = 66,
  kFunction = 68,
  kTensor = 70,
  kArray = 71,
  kModule = 73,
  kReference = 115,
};

// Both as in DLPack.
struct WireDevice {
  static constexpr int32_t kCpu = 1;
  static constexpr int32_t kCuda = 2;
  static constexpr int32_t kOpenCl = 4;

  int32_t type = kCpu;
  int32_t index = 0;
};
struct WireType {
  uint8_t code = 1;
  uint8_t bits = 8;
  uint16_t lanes = 1;
};

// Nothing for a type that the other side lacks, or lays out differently.
std::optional<DType> to_dtype(WireType type);
std::optional<WireType> to_wire_type(DType type);
// "cpu", "cuda:1". A kind of device that Oarlock lacks gets a name that no device has.
std::string name_of(WireDevice device);
WireDevice to_wire_device(std::string_view name);

// A dense tensor in memory that a handle stands for.
struct WireTensor {
  uint64_t handle = 0;
  WireDevice device;
  WireType type;
  Shape shape;
  uint64_t offset = 0;

  // Throws an input error for a negative size, or one that no memory could hold.
  size_t bytes() const;
};

// One value of a sequence. Every form of a string has the tag kString, and of bytes kBytes.
struct Item {
  Tag tag = Tag::kNone;
  uint64_t word = 0;  // The eight bytes of a scalar or a handle.
  ByteSpan bytes;     // Of a string, bytes or a descriptor, within the packet.

  // Each throws an input error if the item is something else.
  int64_t as_int() const;
  uint64_t as_handle() const;
  std::string_view as_string() const;
  WireDevice as_device() const;
  WireTensor as_tensor() const;
};

// Reads from the front of some bytes, which must outlast it.
class Cursor {
 public:
  explicit Cursor(ByteSpan bytes) : rest_(bytes) {}

  ByteSpan rest() const { return rest_; }
  ByteSpan take(uint64_t size);
  template <class T>
  T read() {
    T value;
    std::memcpy(static_cast<void*>(&value), take(sizeof(T)).data(), sizeof(T));
    return value;
  }
  ByteSpan read_counted() { return take(read<uint64_t>()); }
  WireTensor read_tensor();
  // A sequence that is all the rest. It replaces what `items` held.
  void read_sequence(std::vector<Item>& items);
  void expect_end() const;

 private:
  Item read_item();

  ByteSpan rest_;
};

// What a client says after the magic number and a length.
struct Greeting {
  std::string key;
  std::optional<double> lease_seconds;
};
std::optional<Greeting> parse_greeting(std::string_view text);
std::string format_greeting(const Greeting& greeting);
// The magic number, the length and the text.
std::string frame_handshake(std::string_view text);

// The text of an Exception starts with the name of its kind: "InputError: ...".
std::string format_error(const Error& error);
Error parse_error(std::string_view text);

// Uninitialised host memory that is about to be filled from a socket.
Ref<Buffer> allocate_payload(size_t size);

// A packet being written. Large payloads are referred to, so that they can be gathered at sending.
class Packet {
 public:
  explicit Packet(Code code);
  // Bytes that are not a packet: a handshake, or a heartbeat.
  static Packet raw(std::string_view bytes);
  static Packet heartbeat();
  static Packet exception(std::string_view text);

  template <class T>
  Packet& write(const T& value) {
    return copy(std::as_bytes(std::span(&value, 1)));
  }
  Packet& copy(ByteSpan bytes);
  // The bytes must stay as they are until they are sent. `owner`, if any, is held that long.
  Packet& refer(ByteSpan bytes, Ref<Buffer> owner = {});
  Packet& write_counted(std::string_view text);
  Packet& write_tensor(const WireTensor& descriptor);

  // The parts of a sequence.
  Packet& count(size_t items) { return write(static_cast<int32_t>(items)); }
  Packet& tag(Tag tag) { return write(static_cast<int32_t>(tag)); }
  template <class T>
  Packet& item(Tag item_tag, T word) {
    static_assert(sizeof(T) == 8);
    return tag(item_tag).write(word);
  }
  Packet& string(std::string_view text) { return tag(Tag::kString).write_counted(text); }
  // Bytes that take up the rest of the packet, however long that turns out.
  Packet& open_bytes();

  uint64_t size() const { return copied_.size() + referred_size_; }

  // Fills in the lengths. Nothing may be added afterwards, and only then may it be sent.
  void seal();
  // The first stretches that have not been sent, as many as fit. Gives their number.
  size_t unsent(std::span<ByteSpan> stretches) const;
  void mark_sent(size_t bytes) { sent_ += bytes; }
  bool is_sent() const { return sent_ == size(); }
  // Copies what is unsent, so that the memory it refers to may go.
  void take_ownership();

 private:
  struct Reference {
    size_t position;  // In copied_.
    ByteSpan bytes;
    Ref<Buffer> owner;
  };

  Packet() = default;

  std::string copied_;
  std::vector<Reference> references_;
  uint64_t referred_size_ = 0;
  uint64_t sent_ = 0;
  bool has_header_ = false;
  size_t open_count_position_ = 0;  // In copied_, or 0 without open_bytes().
  uint64_t open_start_ = 0;
};

}  // namespace oarlock::rpc
