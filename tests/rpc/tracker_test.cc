#include "rpc/tracker/tracker.h"

#include <gtest/gtest.h>

#include <thread>

#include "rpc/tracker/agent.h"
#include "rpc/tracker/client.h"
#include "rpc/tracker/link.h"
#include "tests/expect_error.h"

namespace oarlock::rpc::tracker {
namespace {

Patience generous() { return Patience().at_most(120); }

template <class Condition>
bool eventually(const Condition& condition) {
  for (const Patience patience = generous(); !patience.has_run_out();) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return false;
}

class RunningTracker {
 public:
  explicit RunningTracker(const Limits& limits = {}, const Security& security = {},
                          uint16_t port = 0)
      : RunningTracker(listen_on({"127.0.0.1", port}, security, false), limits, security) {}
  ~RunningTracker() {
    tracker_.stop();
    thread_.join();
  }

  Link link() const { return {address, security, generous()}; }
  std::unique_ptr<Stream> stream() const {
    return Stream::connect(address, "tracker", security, generous());
  }
  Summary summary() const { return tracker_summary(address, security); }
  bool reaches(QueueCounts counts) const {
    return eventually([&] { return summary().queues["k"] == counts; });
  }
  Ticket take() const {
    Ticket taken;
    lease_server({.tracker = address, .key = "k", .timeout = 120, .security = security},
                 [&](const Ticket& ticket) { taken = ticket; });
    return taken;
  }
  Registration registration() const { return {address, "k", {"", 1234}, security, 0.01, 120, 120}; }

  const Address address;
  const Security security;

 private:
  RunningTracker(Listener listener, const Limits& limits, const Security& security)
      : address(listener.address),
        security(security),
        tracker_(std::move(listener), security, limits),
        thread_([this] { tracker_.run(); }) {}

  Tracker tracker_;
  std::thread thread_;
};

std::string magic_and(const std::vector<std::string>& messages) {
  std::string bytes(reinterpret_cast<const char*>(&kMagic), sizeof kMagic);
  for (const std::string& message : messages) append_frame(bytes, message);
  return bytes;
}

void write(Stream& stream, std::string_view text) {
  stream.write(std::as_bytes(std::span(text)), generous());
}

std::string read(Stream& stream, size_t size) {
  std::string text(size, '\0');
  stream.read(std::as_writable_bytes(std::span(text)), generous());
  return text;
}

bool is_hung_up_on(Stream& stream) {
  const Patience patience = generous();
  try {
    std::byte bytes[4096];
    while (stream.read_some(bytes, patience) != 0) continue;
  } catch (const Error&) {
    return !patience.has_run_out();
  }
  return true;
}

TEST(Tracker, ReadsMessagesThatAreSplitOrMerged) {
  for (const Security& security : {Security(), Security("0123456789abcdefghij")}) {
    const RunningTracker tracker({}, security);
    const auto stream = tracker.stream();
    for (const char byte : magic_and({R"([3,"k",[9,"k:m"]])", "[7]"})) write(*stream, {&byte, 1});
    std::string expected = magic_and({"0", R"(["k:m"])"});
    EXPECT_EQ(read(*stream, expected.size()), expected);

    // Their replies are several times the backlog at which the tracker stops reading.
    write(*stream, magic_and(std::vector<std::string>(8000, "[6]")).substr(4));
    expected = magic_and(std::vector(8000, summary_reply({{"k", {1, 0}}}, {}))).substr(4);
    EXPECT_TRUE(read(*stream, expected.size()) == expected);
  }
}

TEST(Tracker, HangsUpOnWhatItCannotRead) {
  const RunningTracker tracker;
  for (const std::string& bytes :
       {std::string("GET / HTTP/1.0\r\n"), magic_and({""}), magic_and({"[9]"}), magic_and({"{"}),
        magic_and({}) + "\xff\xff\xff\xff", magic_and({std::string(65537, ' ')}).substr(0, 8)}) {
    const auto stream = tracker.stream();
    write(*stream, bytes);
    EXPECT_TRUE(is_hung_up_on(*stream));
  }
  EXPECT_ERROR(tracker.link().ask<Done>(R"([2,""])"), kRpc, "refuses");
}

TEST(Tracker, DropsAPeerThatNeverShakesHands) {
  const RunningTracker tracker({.handshake_seconds = 0.05});
  EXPECT_TRUE(is_hung_up_on(*tracker.stream()));
}

TEST(Tracker, DropsAPeerThatNeverReads) {
  const RunningTracker tracker({.reply_seconds = 0.05});
  Link link = tracker.link();
  link.ask<Done>(R"([5,{"key":"server:k","note":")" + std::string(4000, 'x') + R"("}])");
  EXPECT_ERROR(while (true) link.send(kSummaryRequest), kRpc, "lost the connection");
  EXPECT_TRUE(tracker.summary().servers.empty());
}

TEST(Tracker, NamesTheLimitThatIsPassed) {
  const RunningTracker tracker({.connections = 2, .queues = {.entries_per_peer = 1}});
  Link first = tracker.link();
  std::optional<Link> second(std::in_place, tracker.address, Security(), generous());
  EXPECT_ERROR(tracker.link(), kRpc, "all the connections that it allows");
  first.send(want_request({"k"}));
  EXPECT_ERROR(first.ask<Ticket>(want_request({"k"})), kRpc, "may queue at most 1");
  EXPECT_ERROR(first.ask<Done>(R"([5,{"a":")" + std::string(5000, 'x') + R"("}])"), kRpc, "4096");
  second.reset();
  EXPECT_TRUE(
      eventually([&] { return !test::throws([&] { tracker.link(); }, ErrorKind::kRpc, ""); }));
}

TEST(Tracker, DropsOnlyTheSilentServersThatPromisedHeartbeats) {
  const RunningTracker tracker;
  Link stock = tracker.link();
  stock.ask<Done>(R"([5,{"key":"server:k","addr":[null,1]}])");
  stock.ask<Done>(put_request({"k", {{"", 1}, "k:stock"}}));
  Link silent = tracker.link();
  silent.ask<Done>(put_request({"k", {{"", 2}, "k:silent"}}));
  silent.ask<Done>(register_request("k", {"", 2}, 0.05));
  EXPECT_TRUE(tracker.reaches({1, 0}));
  EXPECT_EQ(tracker.summary().servers.size(), 1U);
  EXPECT_EQ(tracker.take().match_key, "k:stock");
}

TEST(Tracker, ForgetsAWaiterThatLeaves) {
  const RunningTracker tracker;
  {
    Link waiter = tracker.link();
    waiter.send(want_request({"k"}));
    EXPECT_TRUE(tracker.reaches({0, 1}));
  }
  EXPECT_TRUE(tracker.reaches({0, 0}));
}

TEST(TrackerClient, TakesAFreeServerWithoutWaitingAndOtherwiseNamesTheKeys) {
  const RunningTracker tracker;
  const TrackerAgent agent(tracker.registration());
  Ticket taken;
  const auto keep = [&](const Ticket& ticket) { taken = ticket; };
  EXPECT_ERROR(lease_server({.tracker = tracker.address, .key = "typo", .timeout = 0.01}, keep),
               kTimeout, R"(has the keys "k" (1 of 1 free))");
  lease_server({.tracker = tracker.address, .key = "k", .timeout = 0}, keep);
  EXPECT_EQ(taken.address, (Address{"127.0.0.1", 1234}));
}

TEST(TrackerClient, RetriesStaleTicketsButNotForEver) {
  const RunningTracker tracker;
  Link server = tracker.link();
  for (int i = 0; i < 8; ++i) server.ask<Done>(put_request({"k", {{"", 1}, std::to_string(i)}}));
  const LeaseRequest request{.tracker = tracker.address, .key = "k"};
  const auto redeem = [](const Ticket& ticket) {
    if (ticket.match_key != "2") fail(ErrorKind::kRpc, "stale");
  };
  lease_server(request, redeem);
  EXPECT_ERROR(lease_server(request, redeem), kRpc, "were of no use: stale");
}

TEST(TrackerAgent, ATicketWorksOnceAndAReleaseOffersAnother) {
  const RunningTracker tracker({}, Security("0123456789abcdefghij"));
  {
    TrackerAgent agent(tracker.registration());
    EXPECT_EQ(tracker.summary().queues["k"].free, 1U);
    const Ticket first = tracker.take();
    EXPECT_FALSE(agent.claim("k"));
    EXPECT_TRUE(agent.claim(first.match_key));
    EXPECT_FALSE(agent.claim(first.match_key));
    EXPECT_FALSE(agent.claim(""));
    agent.release();
    EXPECT_TRUE(agent.claim(tracker.take().match_key));
    agent.release();
    EXPECT_TRUE(tracker.reaches({1, 0}));
  }
  EXPECT_TRUE(tracker.reaches({0, 0}));
}

TEST(TrackerAgent, ReplacesATicketThatIsNeverUsed) {
  const RunningTracker tracker;
  Registration registration = tracker.registration();
  registration.ticket_seconds = 0.02;
  TrackerAgent agent(registration);
  const Ticket unused = tracker.take();
  EXPECT_TRUE(tracker.reaches({1, 0}));
  EXPECT_FALSE(agent.claim(unused.match_key));
}

TEST(TrackerAgent, FindsARestartedTrackerAndHonoursATicketOfTheOldOne) {
  std::optional<RunningTracker> tracker(std::in_place);
  const uint16_t port = tracker->address.port;
  TrackerAgent agent(tracker->registration());
  const Ticket ticket = tracker->take();
  tracker.reset();
  tracker.emplace(Limits(), Security(), port);
  EXPECT_TRUE(tracker->reaches({1, 0}));
  EXPECT_TRUE(agent.claim(ticket.match_key));
  EXPECT_TRUE(tracker->reaches({0, 0}));
  agent.release();
  EXPECT_TRUE(agent.claim(tracker->take().match_key));
}

TEST(TrackerAgent, RefusesAKeyThatNoClientCouldSend) {
  const RunningTracker tracker;
  for (const char* key : {"two words", "\xff"}) {
    Registration registration = tracker.registration();
    registration.key = key;
    EXPECT_ERROR(TrackerAgent{registration}, kRpc, "cannot be a key");
  }
}

}  // namespace
}  // namespace oarlock::rpc::tracker
