#include <gtest/gtest.h>

#include <random>

#include "rpc/tracker/protocol.h"
#include "tests/expect_error.h"

namespace oarlock::rpc::tracker {
namespace {

TEST(TrackerProtocol, ReadsEveryFormOfAnOffer) {
  for (const char* text :
       {R"([3,"a:b",[9091,"a:b:x"]])", R"([3, "a:b", ["9091", "a:b:x"], null])"}) {
    const Put put = std::get<Put>(parse_request(text, "peer"));
    EXPECT_EQ(put.key, "a:b");
    EXPECT_EQ(put.ticket.address, (Address{"", 9091}));
    EXPECT_EQ(put.ticket.match_key, "a:b:x");
  }
  const Put odd{"\"\\\n\u00e9", {{"host", 7}, "\u6f22"}};
  const Put put = std::get<Put>(parse_request(put_request(odd), "peer"));
  EXPECT_EQ(put.key, odd.key);
  EXPECT_EQ(put.ticket.address, odd.ticket.address);
  EXPECT_EQ(put.ticket.match_key, odd.ticket.match_key);
}

TEST(TrackerProtocol, ARegistrationComesBackInTheSummary) {
  const auto info =
      std::get<UpdateInfo>(parse_request(register_request("k", {"", 9}, 2.5), "peer"));
  EXPECT_EQ(info.heartbeat, 2.5);
  const QueueSummary queues{{"k", {0, 0}}, {"typo", {0, 2}}, {"gone", {0, 0}}};
  const auto summary = std::get<Summary>(parse_reply(summary_reply(queues, {&info.members})));
  EXPECT_EQ(summary.queues, queues);
  EXPECT_EQ(summary.servers.at(0).address, "peer:9");
  EXPECT_EQ(summary.servers_by_key(), (std::map<std::string, size_t>{{"k", 1}, {"typo", 0}}));
}

TEST(TrackerProtocol, RefusesMalformedRequests) {
  const std::string deep = R"([5,{"a":)" + std::string(30000, '[') + std::string(30000, ']') + "}]";
  for (const std::string text : {"",
                                 "1",
                                 "[]",
                                 "{}",
                                 "[0]",
                                 "[8]",
                                 "[1.5]",
                                 "[1] x",
                                 "[3]",
                                 R"([3,"k",[0,"m"]])",
                                 R"([3,"k",[65536,"m"]])",
                                 R"([3,"k",["9x","m"]])",
                                 R"([3,7,[9,"m"]])",
                                 R"([4,"k",""])",
                                 R"([4,"k","","1"])",
                                 "[4,\"\xff\",\"\",1]",
                                 "[5,[]]",
                                 R"([5,{"key":1}])",
                                 R"([5,{"addr":[]}])",
                                 R"([5,{"heartbeat":0}])",
                                 deep.c_str()}) {
    EXPECT_ERROR(parse_request(text, "peer"), kRpc, "malformed") << text.substr(0, 40);
  }
}

TEST(TrackerProtocol, DamagedMessagesAreReadOrRefused) {
  const Record record{{"key", R"("server:k")"}, {"addr", R"(["h",1])"}};
  const std::string messages[] = {
      put_request({"k", {{"h", 1}, "k:m"}}), want_request({"k", 3}),
      register_request("k", {"", 1}, 5),     ticket_reply({{"h", 1}, "k:m"}),
      pending_keys_reply({"a", "b"}),        summary_reply({{"k", {1, 2}}}, {&record})};
  constexpr std::string_view kAlphabet = "[]{}\",:-0159e.\\\xff";
  std::mt19937 random(1);
  int refused = 0;
  for (int i = 0; i < 20000; ++i) {
    std::string text = messages[random() % std::size(messages)];
    text.replace(random() % text.size(), random() % 4, random() % 2,
                 kAlphabet[random() % kAlphabet.size()]);
    try {
      i % 2 == 0 ? void(parse_request(text, "peer")) : void(parse_reply(text));
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::kRpc) << text;
      ++refused;
    }
  }
  EXPECT_GT(refused, 10000);
  EXPECT_LT(refused, 19000);
}

}  // namespace
}  // namespace oarlock::rpc::tracker
