// What passes between the listener and a worker.
#pragma once

#include <atomic>
#include <climits>
#include <cstdint>
#include <optional>

#include "rpc/socket.h"

namespace oarlock::server {

// Where a new worker finds the socket on which its assignment comes.
constexpr int kControlDescriptor = 3;

struct Assignment {
  uint64_t max_memory = 0;
  uint64_t max_store = 0;
  bool is_store_lasting = false;
  char folder[PATH_MAX] = {};  // The connection's own. It exists, and the listener removes it.
  char store[PATH_MAX] = {};
};

// In memory that the two share, so that it can be read of a worker that is frozen or dead.
class WorkerStatus {
 public:
  struct Fields {
    std::atomic<uint32_t> pulse;   // Goes up at every heartbeat interval.
    std::atomic<bool> is_writing;  // The client has been sent a part of a packet.
  };

  WorkerStatus();
  explicit WorkerStatus(rpc::Descriptor memory);
  ~WorkerStatus();
  WorkerStatus(const WorkerStatus&) = delete;
  WorkerStatus& operator=(const WorkerStatus&) = delete;

  Fields* operator->() const { return fields_; }
  int descriptor() const { return memory_.get(); }

 private:
  rpc::Descriptor memory_;
  Fields* fields_;
};

// False if the worker has gone.
bool send_assignment(int control, const Assignment& assignment, int socket, int status);

struct ReceivedAssignment {
  Assignment assignment;
  rpc::Descriptor socket;
  rpc::Descriptor status;
};
// Blocks. Nothing if the listener has gone.
std::optional<ReceivedAssignment> receive_assignment(int control);

}  // namespace oarlock::server
