#include <gtest/gtest.h>
#include <poll.h>

#include <future>
#include <numeric>
#include <vector>

#include "rpc/stream.h"
#include "tests/expect_error.h"

namespace oarlock::rpc {
namespace {

const Patience& generous() {
  static const Patience patience = Patience().at_most(600);
  return patience;
}

Security with_token() { return Security("0123456789abcdefghij"); }

TEST(Address, ReadsWhatItWrites) {
  for (const char* text : {"board-1:9090", "127.0.0.1:65535", "[::1]:1"}) {
    EXPECT_EQ(Address::parse(text).text(), text);
  }
  EXPECT_EQ(Address::parse("[::1]", 7), (Address{"::1", 7}));
  for (const char* text :
       {"", "host", ":1", "h:", "h:0", "h:65536", "h:-1", "::1:9", "rpc://h:1"}) {
    EXPECT_ERROR(Address::parse(text), kRpc, "expected HOST:PORT") << text;
  }
}

TEST(Security, RefusesWeakTokens) {
  for (const char* token : {"", "hunter2", "abababababababababababababababab"}) {
    EXPECT_ERROR(Security{token}, kRpc, "too weak");
  }
}

TEST(Listener, NeedsATokenBeyondLoopback) {
  EXPECT_ERROR(listen_on({"0.0.0.0", 0}, {}, false), kRpc, "--insecure");
}

// Echoes what one client sends, until it leaves.
class Echo {
 public:
  explicit Echo(const Security& security)
      : listener_(listen_on({"127.0.0.1", 0}, security, false)),
        done_(std::async(std::launch::async, [this, security] {
          wait_for(listener_.socket.get(), POLLIN, generous());
          Stream stream(accept_from(listener_.socket.get()), Role::kServer, security, "the client");
          stream.handshake(generous());
          std::vector<std::byte> bytes(70000);
          while (const size_t count = stream.read_some(bytes)) stream.write({bytes.data(), count});
        })) {}

  std::unique_ptr<Stream> connect(const Security& security) const {
    return Stream::connect(listener_.address, "server", security, generous());
  }
  void greet(const Security& security) const {
    const auto stream = connect(security);
    stream->write(std::as_bytes(std::span("abcd", 4)));
    stream->read_answer(generous());
  }
  void finish() { done_.get(); }

 private:
  Listener listener_;
  std::future<void> done_;
};

TEST(Stream, CarriesMoreThanItsBuffersHoldBothWaysAtOnce) {
  for (const Security& security : {Security(), with_token()}) {
    Echo echo(security);
    auto stream = echo.connect(security);
    std::vector<uint32_t> sent(4 << 20);
    std::iota(sent.begin(), sent.end(), 0);
    std::vector<uint32_t> received(sent.size());
    auto reader = std::async(std::launch::async,
                             [&] { stream->read(std::as_writable_bytes(std::span(received))); });
    const auto bytes = std::as_bytes(std::span(sent));
    stream->write(bytes.first(13), bytes.subspan(13));
    reader.get();
    EXPECT_TRUE(received == sent);
    stream.reset();
    echo.finish();
  }
}

TEST(Stream, SaysHowTheTokensDisagree) {
  Echo different(with_token());
  EXPECT_ERROR(different.greet(Security("0123456789abcdefghiJ")), kRpc, "has a different token");
  EXPECT_ERROR(different.finish(), kRpc, "the client has a different token");
  Echo guarded(with_token());
  EXPECT_ERROR(guarded.greet({}), kRpc, "needs a token: set OARLOCK_TOKEN");
  EXPECT_ERROR(guarded.finish(), kRpc, "the client has no token");
  Echo open({});
  EXPECT_ERROR(open.greet(with_token()), kRpc, "has no token, and one was given here");
  EXPECT_ERROR(open.finish(), kRpc, "the client has a token");
}

TEST(Stream, StopsWaitingAtTheDeadlineOrWhenToldTo) {
  const Echo echo({});
  const auto stream = echo.connect({});
  EXPECT_ERROR(stream->read_answer(Patience().at_most(0.01)), kRpc, "does not answer");
  EXPECT_ERROR(stream->read_answer({.check = [] { fail(ErrorKind::kCancelled, "enough"); }}),
               kCancelled, "enough");
}

}  // namespace
}  // namespace oarlock::rpc
