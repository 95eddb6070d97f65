#include "rpc/wire.h"

#include <gtest/gtest.h>

#include <random>

#include "core/strings.h"
#include "rpc/encoding.h"
#include "tests/expect_error.h"

namespace oarlock::rpc {
namespace {

// Sends it in steps of `step` bytes, a stretch at a time.
std::string drain(Packet& packet, size_t step, size_t most = SIZE_MAX) {
  std::string bytes;
  for (ByteSpan stretch; bytes.size() < most && packet.unsent({&stretch, 1}) > 0;) {
    stretch = stretch.first(std::min(step, stretch.size()));
    bytes += chars_of(stretch);
    packet.mark_sent(stretch.size());
  }
  return bytes;
}

std::string hex_of(Packet packet) {
  packet.seal();
  std::string text;
  for (const unsigned char byte : drain(packet, 5)) text += fmt::format("{:02x}", byte);
  return text;
}

struct NoReferences final : References {
  std::optional<Reference> to_reference(const Value& /*value*/) override { return {}; }
  Value from_reference(const Reference& /*reference*/) override { return {}; }
};

Ref<Buffer> body_of(const Value& value) {
  Packet packet(Code::kCall);
  NoReferences references;
  encode(value, packet, references);
  const std::string bytes = drain(packet, SIZE_MAX).substr(kHeaderSize);
  Ref<Buffer> body = Buffer::allocate(bytes.size());
  std::memcpy(body->host(), bytes.data(), bytes.size());
  return body;
}

Value decode_body(const Ref<Buffer>& body, size_t least_shared = 0) {
  NoReferences references;
  Cursor cursor({body->host(), body->size()});
  return decode(cursor, body, references, least_shared);
}

TEST(Wire, WritesWhatTvmReads) {
  EXPECT_EQ(hex_of(Packet::exception("no")),
            "1600000000000000"
            "05000000"
            "01000000"
            "08000000"
            "0200000000000000"
            "6e6f");
  Packet copy(Code::kCopyToRemote);
  copy.write_tensor({0x20, {}, *to_wire_type(DType::kFloat32), {2}}).write(uint64_t{8});
  EXPECT_EQ(hex_of(copy.write(1.0F).write(2.0F)),
            "3c000000000000000700000020000000000000000100000000000000010000000220010002000000"
            "00000000000000000000000008000000000000000000803f00000040");
}

TEST(Wire, APacketCanLetGoOfItsPayloadAtAnyPoint) {
  for (const size_t sent : {0, 7, 700, 5012, 9000}) {
    std::string payload(5000, 'p');
    Packet packet(Code::kCall);
    packet.refer(bytes_of(payload)).open_bytes().refer(bytes_of(payload)).seal();
    Packet whole = packet;
    const std::string expected = drain(whole, SIZE_MAX);
    const std::string start = drain(packet, 7, sent);
    packet.take_ownership();
    std::ranges::fill(payload, '?');
    EXPECT_EQ(start + drain(packet, 1000), expected);
  }
}

TEST(Wire, ParsesGreetings) {
  EXPECT_EQ(parse_greeting("client:a:b  -x -timeout=1.5")->key, "a:b");
  EXPECT_EQ(parse_greeting(format_greeting({"", 1e-3}))->lease_seconds, 1e-3);
  EXPECT_FALSE(parse_greeting("client: -timeout=0")->lease_seconds);
  for (const char* text : {"", "server:k", "client:k -timeout=-1", "client:k -timeout=nan"})
    EXPECT_FALSE(parse_greeting(text)) << text;
}

TEST(Encoding, LargeTensorsStayWhereTheyLanded) {
  const Tensor small = Tensor::from_ints(DType::kInt8, {3}, std::vector<int64_t>{1, 2, 3});
  const Tensor large = Tensor::from_ints(DType::kInt32, {999}, std::vector<int64_t>(999, 7));
  const Ref<Buffer> body = body_of(Value::List{small, large});
  const Value::List items = decode_body(body, 100).as_list();
  EXPECT_NE(items[0].as_tensor().buffer.get(), body.get());
  EXPECT_EQ(items[1].as_tensor().buffer.get(), body.get());
  EXPECT_EQ(items[0].as_tensor().to_ints(), small.to_ints());
  EXPECT_EQ(items[1].as_tensor().to_ints(), large.to_ints());
}

TEST(Encoding, RefusesListsNestedTooDeep) {
  Value value;
  for (int depth = 0; depth < 100; ++depth) value = Value::List{value};
  EXPECT_ERROR(decode_body(body_of(value)), kRpc, "nested");
}

TEST(Encoding, DamageGivesAValueOrAnError) {
  const Value value = Value::List{int64_t{1}, std::string("text"), Value::List{2.0, Value()},
                                  make_string_tensor({2}, {"a", "bc"}),
                                  Tensor::from_ints(DType::kInt16, {1}, std::vector<int64_t>{5})};
  std::mt19937 random(1);
  int refusals = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const Ref<Buffer> body = body_of(value);
    for (int i = 0; i < 2; ++i) body->host()[random() % body->size()] = std::byte(random());
    try {
      body_of(decode_body(body));
    } catch (const Error& error) {
      EXPECT_NE(error.kind(), ErrorKind::kInternal) << error.what();
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 1000);
}

}  // namespace
}  // namespace oarlock::rpc
