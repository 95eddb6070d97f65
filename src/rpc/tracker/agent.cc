#include "rpc/tracker/agent.h"

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>

#include "rpc/tracker/link.h"

namespace oarlock::rpc {
namespace {

using tracker::Done;
using tracker::Link;

constexpr size_t kTicketBytes = 16;

// A handshake is split at white space, and a key must come back from JSON as it went in.
void check_key(const std::string& key) {
  const auto is_blank = [](unsigned char c) { return c <= ' ' || c == 0x7F; };
  if (key.size() > tracker::kMaxKeyBytes || std::ranges::any_of(key, is_blank) ||
      std::get<tracker::PendingKeys>(tracker::parse_reply(tracker::pending_keys_reply({key})))[0] !=
          key) {
    fail(ErrorKind::kRpc, "{} cannot be a key: that is up to {} bytes of UTF-8, without spaces",
         tracker::quoted_text(key), tracker::kMaxKeyBytes);
  }
}

}  // namespace

Address advertised_address(std::string_view advertise, const Address& bound) {
  if (!advertise.empty()) return Address::parse(advertise, bound.port);
  const bool is_wildcard = bound.host == "0.0.0.0" || bound.host == "::";
  return {is_wildcard ? "" : bound.host, bound.port};
}

class TrackerAgent::State {
 public:
  explicit State(Registration registration) : registration_(std::move(registration)) {
    check_key(registration_.key);
    ticket_ = new_ticket();
    Descriptor socket;
    try {
      socket = dial();
    } catch (const Error& error) {
      report_loss(error);
    }
    if (socket) {
      register_on(std::move(socket));
      synchronize();
    }
    thread_ = std::thread([this] { run(); });
  }

  ~State() {
    {
      const std::lock_guard lock(mutex_);
      is_stopping_ = true;
    }
    changed_.notify_one();
    thread_.join();
  }

  bool claim(std::string_view match_key) {
    const std::lock_guard lock(mutex_);
    if (ticket_.empty() || !secrets_match(match_key, ticket_)) return false;
    ticket_.clear();
    return true;
  }

  void release() {
    {
      const std::lock_guard lock(mutex_);
      if (!ticket_.empty()) return;
      ticket_ = new_ticket();
    }
    changed_.notify_one();
  }

 private:
  // TVM's tracker finds the key again by cutting at the last colon.
  std::string new_ticket() const { return registration_.key + ':' + random_hex(kTicketBytes); }

  std::string current_ticket() {
    const std::lock_guard lock(mutex_);
    return ticket_;
  }

  Patience until_stopped() {
    return {.check = [this] {
      const std::lock_guard lock(mutex_);
      if (is_stopping_) fail(ErrorKind::kCancelled, "the server is stopping");
    }};
  }

  Descriptor dial() {
    return connect_to(registration_.tracker, until_stopped().at_most(kHandshakeSeconds));
  }

  void register_on(Descriptor socket) {
    offered_.clear();
    link_.emplace(std::move(socket), registration_.tracker, registration_.security,
                  until_stopped());
    link_->ask<Done>(tracker::register_request(registration_.key, registration_.advertised,
                                               registration_.silence_seconds));
    if (std::exchange(is_lost_, false)) {
      std::fprintf(stderr, "oarlock: registered with the tracker at %s\n",
                   registration_.tracker.text().c_str());
    }
  }

  void report_loss(const Error& error) {
    if (error.kind() == ErrorKind::kCancelled || std::exchange(is_lost_, true)) return;
    std::fprintf(stderr, "oarlock: no tracker (%s); trying again until there is one\n",
                 error.what());
  }

  // One exchange with the tracker, which is also the heartbeat.
  void synchronize() {
    const std::string ticket = current_ticket();
    if (!ticket.empty() && ticket != offered_) {
      link_->ask<Done>(
          tracker::put_request({registration_.key, {registration_.advertised, ticket}}));
      offered_ = ticket;
      use_by_.reset();
      return;
    }
    const auto pending = link_->ask<tracker::PendingKeys>(tracker::kPendingKeysRequest);
    if (std::ranges::any_of(pending, [&](const std::string& key) { return key != ticket; })) {
      // A ticket from before a restart was spent after it had been offered again. Leaving is the
      // protocol's one way to withdraw it.
      register_on(dial());
    } else if (!ticket.empty() && pending.empty()) {
      if (!use_by_) use_by_ = seconds_from_now(registration_.ticket_seconds);
      const std::lock_guard lock(mutex_);
      if (Clock::now() >= *use_by_ && ticket_ == ticket) ticket_ = new_ticket();
    }
  }

  // False when it is time to stop.
  bool await_turn() {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, seconds_from_now(registration_.interval_seconds), [this] {
      return is_stopping_ || (link_ && !ticket_.empty() && ticket_ != offered_);
    });
    return !is_stopping_;
  }

  void run() {
    while (await_turn()) {
      try {
        if (!link_) register_on(dial());
        synchronize();
      } catch (...) {
        link_.reset();
        report_loss(current_error());
      }
    }
  }

  const Registration registration_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string ticket_;  // Empty during a lease.
  bool is_stopping_ = false;

  // The thread's own.
  std::optional<Link> link_;
  std::string offered_;  // The latest ticket that this link has been given.
  std::optional<Clock::time_point> use_by_;
  bool is_lost_ = false;

  std::thread thread_;
};

TrackerAgent::TrackerAgent(Registration registration)
    : state_(std::make_unique<State>(std::move(registration))) {}

TrackerAgent::~TrackerAgent() = default;

bool TrackerAgent::claim(std::string_view match_key) { return state_->claim(match_key); }

void TrackerAgent::release() { state_->release(); }

}  // namespace oarlock::rpc
