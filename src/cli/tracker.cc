// `oarlock tracker` and `oarlock query`.
#include "rpc/tracker/tracker.h"

#include <algorithm>

#include "cli/commands.h"
#include "cli/report.h"
#include "cli/service.h"
#include "rpc/tracker/client.h"

namespace oarlock::cli {
namespace {

constexpr uint16_t kTrackerPort = 9190;

// Anyone in the farm chooses these, and a terminal obeys what it is sent.
std::string printable(const std::string& text) {
  const std::string quoted = rpc::tracker::quoted_text(text);
  return !text.empty() && quoted.size() == text.size() + 2 ? text : quoted;
}

void print_summary(rpc::tracker::Summary summary) {
  const auto totals = summary.servers_by_key();
  if (totals.empty()) return fmt::print("No server is registered, and nobody is waiting.\n");

  std::vector<std::vector<std::string>> rows{{"key", "servers", "free", "waiting"}};
  for (const auto& [key, servers] : totals) {
    const rpc::tracker::QueueCounts counts = summary.queues[key];
    rows.push_back({printable(key), std::to_string(servers), std::to_string(counts.free),
                    std::to_string(counts.pending)});
  }
  fmt::print("Queues\n");
  print_rows(rows);

  rows.clear();
  for (const auto& server : summary.servers) {
    rows.push_back({printable(server.key), printable(server.address)});
  }
  std::ranges::sort(rows);
  if (!rows.empty()) fmt::print("Servers\n");
  print_rows(rows);
}

}  // namespace

ExitStatus tracker_command(const Options& options) {
  const auto serve = [](rpc::Listener listener, const rpc::Security& security,
                        const std::function<void()>& announce) {
    rpc::tracker::Tracker tracker(std::move(listener), security);
    tracker.stop_on_signals();
    announce();
    tracker.run();
  };
  return run_service(options, "tracker", kTrackerPort, serve);
}

ExitStatus query_command(const Options& options) {
  const rpc::Address address = options.tracker.empty() ? rpc::Address{"127.0.0.1", kTrackerPort}
                                                       : rpc::Address::parse(options.tracker);
  rpc::tracker::Summary summary =
      rpc::tracker_summary(address, rpc::Security::from_environment(options.token_file));
  if (options.json) {
    print_json(Json::parse(summary.json));
  } else {
    print_summary(std::move(summary));
  }
  return kDone;
}

}  // namespace oarlock::cli
