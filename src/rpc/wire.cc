#include "rpc/wire.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/math.h"

namespace oarlock::rpc {
namespace {

// Below this, copying costs less than another stretch to gather.
constexpr size_t kWorthReferring = 2048;

struct TypeRow {
  DType dtype;
  uint8_t code;
};
// Types narrower than a byte are absent: DLPack packs them, and Oarlock does not.
constexpr TypeRow kTypes[] = {
    {DType::kInt8, 0},        {DType::kInt16, 0},           {DType::kInt32, 0},
    {DType::kInt64, 0},       {DType::kUInt8, 1},           {DType::kUInt16, 1},
    {DType::kUInt32, 1},      {DType::kUInt64, 1},          {DType::kFloat16, 2},
    {DType::kFloat32, 2},     {DType::kFloat64, 2},         {DType::kBFloat16, 4},
    {DType::kBool, 6},        {DType::kFloat8E4M3FN, 10},   {DType::kFloat8E4M3FNUZ, 11},
    {DType::kFloat8E5M2, 12}, {DType::kFloat8E5M2FNUZ, 13}, {DType::kFloat8E8M0, 14}};

constexpr std::pair<ErrorKind, std::string_view> kErrorPrefixes[] = {
    {ErrorKind::kModel, "ModelError: "},     {ErrorKind::kInput, "InputError: "},
    {ErrorKind::kDevice, "DeviceError: "},   {ErrorKind::kCancelled, "Cancelled: "},
    {ErrorKind::kTimeout, "Timeout: "},      {ErrorKind::kRpc, "RpcError: "},
    {ErrorKind::kInternal, "OarlockError: "}};

bool is_old_bool(WireType type) { return type.code == 1 && type.bits == 1 && type.lanes == 1; }

void expect(bool is_right, std::string_view expected, const Item& item) {
  if (is_right) return;
  fail(ErrorKind::kInput, "expected {}, but got a value with the tag {}", expected,
       static_cast<int>(item.tag));
}

}  // namespace

Code to_code(int32_t number) {
  if (number < static_cast<int>(Code::kShutdown) ||
      number > static_cast<int>(Code::kGetCurrentStream)) {
    fail(ErrorKind::kRpc, "a packet has the unknown code {}", number);
  }
  return static_cast<Code>(number);
}

std::optional<DType> to_dtype(WireType type) {
  if (is_old_bool(type)) return DType::kBool;
  for (const TypeRow& row : kTypes) {
    if (type.lanes == 1 && type.code == row.code && type.bits == 8 * size_of(row.dtype))
      return row.dtype;
  }
  return {};
}

std::optional<WireType> to_wire_type(DType type) {
  const TypeRow* row = std::ranges::find(kTypes, type, &TypeRow::dtype);
  if (row == std::end(kTypes)) return {};
  return WireType{row->code, static_cast<uint8_t>(8 * size_of(type)), 1};
}

std::string name_of(WireDevice device) {
  if (device.type == WireDevice::kCpu) return "cpu";
  if (device.type == WireDevice::kCuda) return fmt::format("cuda:{}", device.index);
  if (device.type == WireDevice::kOpenCl) return fmt::format("opencl:{}", device.index);
  return fmt::format("dlpack-type-{}:{}", device.type, device.index);
}

WireDevice to_wire_device(std::string_view name) {
  WireDevice device;
  if (name.starts_with("cuda")) device.type = WireDevice::kCuda;
  if (name.starts_with("opencl")) device.type = WireDevice::kOpenCl;
  name.remove_prefix(name.find(':') + 1);
  std::from_chars(name.data(), name.data() + name.size(), device.index);
  return device;
}

size_t WireTensor::bytes() const {
  const int64_t count = Layout::dense(DType::kUInt8, shape).count();
  const int64_t bits = saturating_mul(count, is_old_bool(type) ? 8 : type.bits * type.lanes);
  return static_cast<size_t>(bits / 8 + (bits % 8 != 0 ? 1 : 0));
}

int64_t Item::as_int() const {
  expect(tag == Tag::kInt || tag == Tag::kBool, "an integer", *this);
  return static_cast<int64_t>(word);
}

uint64_t Item::as_handle() const {
  expect(tag == Tag::kPointer || tag == Tag::kNone, "a handle", *this);
  return word;
}

std::string_view Item::as_string() const {
  expect(tag == Tag::kString, "a string", *this);
  return chars_of(bytes);
}

WireDevice Item::as_device() const {
  expect(tag == Tag::kDevice, "a device", *this);
  return std::bit_cast<WireDevice>(word);
}

WireTensor Item::as_tensor() const {
  expect(tag == Tag::kDescriptor, "a tensor", *this);
  return Cursor(bytes).read_tensor();
}

ByteSpan Cursor::take(uint64_t size) {
  if (size > rest_.size()) {
    fail(ErrorKind::kRpc, "a packet is cut off: it has {} bytes left where {} are needed",
         rest_.size(), size);
  }
  const ByteSpan taken = rest_.first(size);
  rest_ = rest_.subspan(size);
  return taken;
}

WireTensor Cursor::read_tensor() {
  WireTensor descriptor;
  descriptor.handle = read<uint64_t>();
  descriptor.device = read<WireDevice>();
  const auto rank = read<int32_t>();
  if (rank < 0 || rank > kHighestRank)
    fail(ErrorKind::kRpc, "a tensor has {} axes, but the limit is {}", rank, kHighestRank);
  descriptor.type = read<WireType>();
  for (int axis = 0; axis < rank; ++axis) descriptor.shape.push_back(read<int64_t>());
  descriptor.offset = read<uint64_t>();
  return descriptor;
}

Item Cursor::read_item() {
  const auto number = read<int32_t>();
  const auto tag = number >= 0 && number < 256 ? static_cast<Tag>(number) : Tag::kObject;
  const auto expect_inner = [&](Tag inner) {
    if (read<uint32_t>() != static_cast<uint32_t>(inner))
      fail(ErrorKind::kRpc, "a value with the tag {} has the wrong inner tag", number);
  };
  switch (tag) {
    case Tag::kNone:
      return {};
    case Tag::kReference:
      expect_inner(tag);
      [[fallthrough]];
    case Tag::kInt:
    case Tag::kBool:
    case Tag::kFloat:
    case Tag::kPointer:
    case Tag::kDataType:
    case Tag::kDevice:
    case Tag::kFunction:
    case Tag::kModule:
      return {tag, read<uint64_t>(), {}};
    case Tag::kDescriptor: {
      const ByteSpan before = rest_;
      read_tensor();
      return {tag, 0, before.first(before.size() - rest_.size())};
    }
    case Tag::kSmallString:
    case Tag::kOwnedString:
      expect_inner(Tag::kOwnedString);
      [[fallthrough]];
    case Tag::kString:
      return {Tag::kString, 0, read_counted()};
    case Tag::kSmallBytes:
    case Tag::kOwnedBytes:
      expect_inner(Tag::kOwnedBytes);
      [[fallthrough]];
    case Tag::kBytes:
      return {Tag::kBytes, 0, read_counted()};
    default:
      fail(ErrorKind::kRpc, "a value has the unknown tag {}; a TVM peer must be 0.22 or later",
           number);
  }
}

void Cursor::read_sequence(std::vector<Item>& items) {
  const auto count = read<uint32_t>();
  if (count > kMostItems)
    fail(ErrorKind::kRpc, "a sequence has {} values, but the limit is {}", count, kMostItems);
  items.clear();
  for (uint32_t i = 0; i < count; ++i) items.push_back(read_item());
  expect_end();
}

void Cursor::expect_end() const {
  if (!rest_.empty()) fail(ErrorKind::kRpc, "a packet has {} bytes left over", rest_.size());
}

std::optional<Greeting> parse_greeting(std::string_view text) {
  constexpr std::string_view kClient = "client:";
  constexpr std::string_view kTimeout = "-timeout=";
  const auto next_word = [&text] {
    constexpr std::string_view kSpaces = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
    const std::string_view word = text.substr(0, text.find_first_of(kSpaces));
    text.remove_prefix(word.size());
    return word;
  };
  const std::string_view first = next_word();
  if (!first.starts_with(kClient)) return {};
  Greeting greeting{std::string(first.substr(kClient.size())), {}};
  for (std::string_view word = next_word(); !word.empty(); word = next_word()) {
    if (!word.starts_with(kTimeout)) continue;
    double seconds = 0;
    const char* end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(word.data() + kTimeout.size(), end, seconds);
    if (error != std::errc() || stop != end || !(seconds >= 0)) return {};
    if (seconds > 0 && std::isfinite(seconds)) greeting.lease_seconds = seconds;
  }
  return greeting;
}

std::string format_greeting(const Greeting& greeting) {
  if (!greeting.lease_seconds) return "client:" + greeting.key;
  return fmt::format("client:{} -timeout={}", greeting.key, *greeting.lease_seconds);
}

std::string frame_handshake(std::string_view text) {
  const std::array words{kHandshakeMagic, static_cast<int32_t>(text.size())};
  return std::string(chars_of(std::as_bytes(std::span(words)))).append(text);
}

std::string format_error(const Error& error) {
  for (const auto& [kind, prefix] : kErrorPrefixes) {
    if (kind == error.kind()) return std::string(prefix) + error.what();
  }
  return error.what();
}

Error parse_error(std::string_view text) {
  for (const auto& [kind, prefix] : kErrorPrefixes) {
    if (text.starts_with(prefix)) return {kind, std::string(text.substr(prefix.size()))};
  }
  return {ErrorKind::kRpc, std::string(text)};
}

Ref<Buffer> allocate_payload(size_t size) {
  Ref<Buffer> buffer = Buffer::allocate(size);
  // Faulting in small pages would take longer than the transfer.
  constexpr size_t kHugePage = size_t{2} << 20;
  if (size >= 2 * kHugePage) {
    const size_t skipped = -reinterpret_cast<uintptr_t>(buffer->host()) % kHugePage;
    madvise(buffer->host() + skipped, (size - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return buffer;
}

Packet::Packet(Code code) : has_header_(true) {
  copied_.reserve(256);
  write(uint64_t{0}).write(static_cast<int32_t>(code));
}

Packet Packet::raw(std::string_view bytes) {
  Packet packet;
  packet.copied_ = bytes;
  return packet;
}

Packet Packet::heartbeat() { return raw(std::string(kLengthSize, '\0')); }

Packet Packet::exception(std::string_view text) {
  Packet packet(Code::kException);
  packet.count(1).string(text);
  return packet;
}

Packet& Packet::copy(ByteSpan bytes) {
  copied_.append(chars_of(bytes));
  return *this;
}

Packet& Packet::refer(ByteSpan bytes, Ref<Buffer> owner) {
  if (bytes.size() < kWorthReferring) return copy(bytes);
  references_.push_back({copied_.size(), bytes, std::move(owner)});
  referred_size_ += bytes.size();
  return *this;
}

Packet& Packet::write_counted(std::string_view text) {
  return write(uint64_t{text.size()}).copy(bytes_of(text));
}

Packet& Packet::write_tensor(const WireTensor& descriptor) {
  write(descriptor.handle).write(descriptor.device);
  write(static_cast<int32_t>(descriptor.shape.size())).write(descriptor.type);
  for (const int64_t size : descriptor.shape) write(size);
  return write(descriptor.offset);
}

Packet& Packet::open_bytes() {
  open_count_position_ = tag(Tag::kBytes).copied_.size();
  open_start_ = write(uint64_t{0}).size();
  return *this;
}

void Packet::seal() {
  const auto fill_in = [this](size_t position, uint64_t number) {
    std::memcpy(copied_.data() + position, &number, sizeof(number));
  };
  if (has_header_) fill_in(0, size() - kLengthSize);
  if (open_count_position_ != 0) fill_in(open_count_position_, size() - open_start_);
}

size_t Packet::unsent(std::span<ByteSpan> stretches) const {
  size_t filled = 0;
  uint64_t to_skip = sent_;
  const auto add = [&](ByteSpan bytes) {
    const uint64_t skipped = std::min<uint64_t>(to_skip, bytes.size());
    to_skip -= skipped;
    if (skipped < bytes.size() && filled < stretches.size())
      stretches[filled++] = bytes.subspan(skipped);
  };
  size_t position = 0;
  for (const Reference& reference : references_) {
    if (filled == stretches.size()) break;
    add(bytes_of(copied_).subspan(position, reference.position - position));
    add(reference.bytes);
    position = reference.position;
  }
  add(bytes_of(copied_).subspan(position));
  return filled;
}

void Packet::take_ownership() {
  if (references_.empty()) return;
  std::vector<ByteSpan> stretches(2 * references_.size() + 1);
  stretches.resize(unsent(stretches));
  Packet rest;
  rest.copied_.reserve(size() - sent_);
  for (const ByteSpan stretch : stretches) rest.copy(stretch);
  *this = std::move(rest);
}

}  // namespace oarlock::rpc
