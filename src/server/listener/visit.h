// One connection, from the listener's side: its handshake, the supervision of its worker, and its
// end. Nothing here blocks. For the listener's thread.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "rpc/stream.h"
#include "rpc/wire.h"
#include "server/listener/event_loop.h"
#include "server/listener/tls_relay.h"
#include "server/listener/worker_process.h"

namespace oarlock::server {

class Visit {
 public:
  enum class Stage : uint8_t { kGreeting, kWaiting, kServed, kParting, kOver };

  class Host {
   public:
    virtual ~Host() = default;
    // The host answers with refuse() or admit(). If it does neither soon, it counts as busy.
    virtual void on_greeting(Visit& visit, const rpc::Greeting& greeting) = 0;
    // All that an admitted visit held is free again.
    virtual void on_vacated() = 0;
    // The visit may be destroyed, once the present callback has returned.
    virtual void on_over(Visit& visit) = 0;
    // One that has taken the assignment.
    virtual std::unique_ptr<WorkerProcess> assign_worker(const Assignment& assignment,
                                                         int socket) = 0;
  };

  Visit(Host& host, EventLoop& loop, rpc::Descriptor socket, const rpc::Security& security);
  // Tells a client that is being served that the server is stopping.
  ~Visit();

  Stage stage() const { return stage_; }

  void start();
  void refuse(int32_t answer);
  void admit(std::string_view key, const Assignment& assignment, std::optional<double> max_lease);
  // Call when a child process may have ended.
  void look_for_exit();
  void drop();

 private:
  void read_greeting();
  bool has_whole_greeting();
  void supervise(uint32_t last_pulse, int silent_intervals);
  void evict(std::string farewell);
  void vacate();
  void say_farewell();
  void linger();
  int worker_socket() const { return inner_ ? inner_.get() : stream_.fd(); }

  Host& host_;
  EventLoop& loop_;
  Stage stage_ = Stage::kGreeting;
  const bool uses_tls_;
  rpc::Stream stream_;
  rpc::Descriptor inner_;  // With TLS, the worker's end of the relay.
  std::unique_ptr<TlsRelay> relay_;
  std::optional<Watch> watch_;
  Timer deadline_;
  Timer supervision_;

  bool is_secured_ = false;
  std::string greeting_;
  std::optional<double> lease_seconds_;

  std::unique_ptr<WorkerProcess> worker_;
  std::filesystem::path folder_;
  uint64_t max_memory_ = 0;
  std::string farewell_;  // The text of a last Exception.
};

}  // namespace oarlock::server
