#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <list>

#include "rpc/tracker/agent.h"
#include "server/listener/server_folder.h"
#include "server/listener/visit.h"
#include "server/server.h"

namespace oarlock::server {
namespace {

namespace fs = std::filesystem;
using Stage = Visit::Stage;

// Connections that have no worker. One more drops the oldest, so silent peers keep nobody out.
constexpr size_t kMostUnserved = 256;

fs::path make_parent_folder(const std::string& store) {
  std::error_code error;
  fs::path parent = store.empty() ? fs::temp_directory_path(error) : fs::absolute(store, error);
  if (!error) fs::create_directories(parent, error);
  if (error) {
    fail(ErrorKind::kRpc, "cannot use {} for uploads: {}",
         store.empty() ? "the temporary folder" : store, error.message());
  }
  return parent;
}

void copy_path(const fs::path& path, std::span<char> target) {
  if (path.native().size() >= target.size())
    fail(ErrorKind::kRpc, "the path {} is too long", path.string());
  *std::ranges::copy(path.native(), target.begin()).out = '\0';
}

Assignment common_assignment(const ServerOptions& options, const fs::path& folder) {
  constexpr uint64_t kLargestDefaultStore = uint64_t{64} << 30;
  Assignment assignment{options.max_memory, options.max_store, !options.store.empty()};
  if (assignment.max_memory == 0)
    assignment.max_memory = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize() / 10 * 9;
  if (assignment.max_store == 0)
    assignment.max_store = std::min(kLargestDefaultStore, fs::space(folder).available / 2);
  copy_path((options.store.empty() ? folder : folder.parent_path()) / "blobs", assignment.store);
  return assignment;
}

class Listener final : private Visit::Host {
 public:
  Listener(rpc::Listener listener, const rpc::Security& security, const ServerOptions& options)
      : security_(security),
        options_(options),
        folder_(make_parent_folder(options.store)),
        assignment_(common_assignment(options, folder_.path())),
        socket_(std::move(listener.socket)),
        watch_(loop_, socket_.get()),
        pause_(loop_) {
    loop_.on_signals({SIGTERM, SIGINT, SIGCHLD},
                     [this](int signal) { signal == SIGCHLD ? reap() : loop_.stop(); });
    spare_ = std::make_unique<WorkerProcess>();
    if (options.tracker) {
      agent_.emplace(rpc::Registration{*options.tracker, options.key,
                                       rpc::advertised_address(options.advertise, listener.address),
                                       security});
    }
  }

  void run() {
    accept();
    loop_.run();
  }

 private:
  size_t count(Stage stage) const { return std::ranges::count(visits_, stage, &Visit::stage); }

  // One at a time, so that a flood of connections starves nothing.
  void accept() {
    constexpr double kPauseSeconds = 0.05;
    rpc::Descriptor socket = rpc::accept_from(socket_.get());
    const bool is_exhausted = !socket && errno != EAGAIN && errno != ECONNABORTED;
    if (is_exhausted || visits_.size() - count(Stage::kServed) >= kMostUnserved) drop_oldest();
    if (is_exhausted) return pause_.after(kPauseSeconds, [this] { accept(); });
    watch_.once(POLLIN, [this] { accept(); });
    if (!socket) return;
    visits_.emplace_back(static_cast<Host&>(*this), loop_, std::move(socket), security_).start();
  }

  void drop_oldest() {
    for (Visit& visit : visits_) {
      if (visit.stage() != Stage::kServed && visit.stage() != Stage::kOver) return visit.drop();
    }
  }

  void on_greeting(Visit& visit, const rpc::Greeting& greeting) override {
    const bool is_right =
        agent_ ? agent_->claim(greeting.key) : rpc::secrets_match(greeting.key, options_.key);
    if (!is_right) return visit.refuse(rpc::kHandshakeWrongKey);
    if (agent_ || std::cmp_less(count(Stage::kServed), options_.max_clients)) admit(visit);
  }

  void admit(Visit& visit) {
    copy_path(folder_.path() / std::to_string(++admitted_), assignment_.folder);
    visit.admit(options_.key, assignment_, options_.max_lease);
  }

  std::unique_ptr<WorkerProcess> assign_worker(const Assignment& assignment, int socket) override {
    std::unique_ptr<WorkerProcess> worker = std::move(spare_);
    if (!worker || !worker->assign(assignment, socket)) {
      worker = std::make_unique<WorkerProcess>();
      if (!worker->assign(assignment, socket)) fail(ErrorKind::kRpc, "its worker failed to start");
    }
    try {
      spare_ = std::make_unique<WorkerProcess>();
    } catch (const Error& error) {
      std::fprintf(stderr, "oarlock: %s\n", error.what());
    }
    return worker;
  }

  void on_vacated() override {
    if (agent_) return agent_->release();
    // The newest is the likeliest to be still there.
    const auto waiting =
        std::ranges::find(visits_.rbegin(), visits_.rend(), Stage::kWaiting, &Visit::stage);
    if (waiting != visits_.rend()) admit(*waiting);
  }

  void on_over(Visit& over) override {
    loop_.post([this, &over] {
      visits_.remove_if([&over](const Visit& visit) { return &visit == &over; });
    });
  }

  void reap() {
    if (spare_ && spare_->reap()) spare_.reset();
    for (Visit& visit : visits_) visit.look_for_exit();
  }

  const rpc::Security& security_;
  const ServerOptions& options_;
  EventLoop loop_;
  ServerFolder folder_;
  Assignment assignment_;
  rpc::Descriptor socket_;
  Watch watch_;
  Timer pause_;
  std::unique_ptr<WorkerProcess> spare_;  // Started ahead of the next client.
  std::list<Visit> visits_;               // The oldest first.
  uint64_t admitted_ = 0;
  std::optional<rpc::TrackerAgent> agent_;
};

}  // namespace

void serve(rpc::Listener listener, const rpc::Security& security, const ServerOptions& options,
           const std::function<void()>& announce) {
  if (options.key.find_first_of(" \t\r\n") != std::string::npos)
    fail(ErrorKind::kRpc, "the key '{}' has spaces, so no client could ask for it", options.key);
  std::signal(SIGPIPE, SIG_IGN);  // Whoever read the log may have gone.
  rpc::raise_descriptor_limit();
  Listener server(std::move(listener), security, options);
  announce();
  server.run();
}

}  // namespace oarlock::server
