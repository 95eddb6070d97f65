// How a server or a tracker deals with the process that started it.
//
// The launcher passes one end of a socket pair as `--launcher-fd`. The child writes one line to it:
// "serving HOST:PORT" or "failed MESSAGE". When the other end closes, as it does however the
// launcher ends, the child ends too. The kernel's parent-death signal would not do: it follows the
// thread that started the child, not the process.
#pragma once

#include "base/error.h"
#include "rpc/address.h"

namespace oarlock::rpc {

class Launcher {
 public:
  // With a negative `fd` there is no launcher, and nothing here has any effect. Otherwise a thread
  // watches it from now on: it sends this process SIGTERM when the launcher has gone, and SIGKILL
  // if that has not ended it within a few seconds.
  explicit Launcher(int fd);

  bool exists() const { return fd_ >= 0; }
  void report_serving(const Address& address) const;
  void report_failure(const Error& error) const;

 private:
  int fd_;  // Open for the life of the process.
};

}  // namespace oarlock::rpc
