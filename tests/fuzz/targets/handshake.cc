// The first bytes of a connection, which reach a listener in two pieces through a socket pair. They
// are tried on one with a token and on one without.
#include <sys/socket.h>

#include "server/listener/visit.h"
#include "tests/fuzz/harness.h"

namespace oarlock::fuzz {
namespace {

using server::Visit;

// Refuses everyone, so that no worker is started.
struct Host final : Visit::Host {
  void on_greeting(Visit& visit, const rpc::Greeting& greeting) override {
    const std::optional<rpc::Greeting> again = rpc::parse_greeting(rpc::format_greeting(greeting));
    if (!again || again->key != greeting.key || again->lease_seconds != greeting.lease_seconds)
      report_finding("a greeting changes when it is written and read again");
    if (has_token) report_finding("a peer without the token has been heard");
    visit.refuse(rpc::kHandshakeWrongKey);
  }
  void on_vacated() override {}
  void on_over(Visit& /*visit*/) override { loop.stop(); }
  std::unique_ptr<server::WorkerProcess> assign_worker(const server::Assignment& /*assignment*/,
                                                       int /*socket*/) override {
    report_finding("a peer that was refused gets a worker");
  }

  bool has_token = false;
  server::EventLoop loop;
};

void greet(std::string_view input, const rpc::Security& security) {
  int pair[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) != 0) report_finding("there is no socket pair");
  const rpc::Descriptor client(pair[0]);
  const auto say = [&](std::string_view bytes) {
    send(client.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  };
  Host host;
  host.has_token = security.has_token();
  Visit visit(host, host.loop, rpc::Descriptor(pair[1]), security);
  const size_t cut = input.empty() ? 0 : static_cast<uint8_t>(input.back()) % input.size();
  say(input.substr(0, cut));
  visit.start();
  say(input.substr(cut));
  shutdown(client.get(), SHUT_WR);
  host.loop.run();
  if (visit.stage() != Visit::Stage::kOver) report_finding("a visit outlasts its peer");
}

}  // namespace

void try_input(std::string_view input) {
  static const rpc::Security with_token("a token for the fuzzer");
  greet(input, {});
  greet(input, with_token);
}

}  // namespace oarlock::fuzz
