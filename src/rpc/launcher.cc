#include "rpc/launcher.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <thread>

namespace oarlock::rpc {
namespace {

constexpr std::chrono::seconds kTimeToTidyUp(5);

void follow(int fd) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  char byte = 0;
  ssize_t count = 0;
  do {
    count = read(fd, &byte, 1);
  } while (count > 0 || (count < 0 && errno == EINTR));
  kill(getpid(), SIGTERM);
  std::this_thread::sleep_for(kTimeToTidyUp);
  kill(getpid(), SIGKILL);
}

void send_line(int fd, std::string line) {
  if (fd < 0) return;
  std::ranges::replace(line, '\n', ' ');
  line += '\n';
  send(fd, line.data(), line.size(), MSG_NOSIGNAL);
}

}  // namespace

Launcher::Launcher(int fd) : fd_(fd) {
  if (!exists()) return;
  if (fcntl(fd, F_SETFD, FD_CLOEXEC) != 0) {
    fail(ErrorKind::kRpc, "the launcher's descriptor {} is not open", fd);
  }
  std::thread(follow, fd).detach();
}

void Launcher::report_serving(const Address& address) const {
  send_line(fd_, "serving " + address.text());
}

void Launcher::report_failure(const Error& error) const {
  send_line(fd_, std::string("failed ") + error.what());
}

}  // namespace oarlock::rpc
