// A worker, as the listener sees it. For the listener's thread, with which the worker dies.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "server/assignment.h"

namespace oarlock::server {

class WorkerProcess {
 public:
  // Starts it, to wait for an assignment. Failing to is an RPC error.
  WorkerProcess();
  // Kills it, and waits for that.
  ~WorkerProcess();
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  // False if it has died meanwhile.
  bool assign(const Assignment& assignment, int socket);

  void kill() const;
  // Whether it has ended.
  bool reap(bool waits = false);
  // Once it has ended: in words, or empty if it did so of its own accord.
  std::string fate() const;

  const WorkerStatus& status() const { return status_; }
  // What it has in memory, apart from mapped files.
  uint64_t resident_bytes() const;

 private:
  WorkerStatus status_;
  rpc::Descriptor control_;
  pid_t pid_ = -1;
  std::optional<int> exit_status_;
};

}  // namespace oarlock::server
