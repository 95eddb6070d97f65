#include "server/listener/worker_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "base/error.h"
#include "server/server.h"

namespace oarlock::server {
namespace {

[[noreturn]] void fail_to_start() {
  fail(ErrorKind::kRpc, "cannot start a worker: {}", std::strerror(errno));
}

std::vector<char*> environment_without_token() {
  const std::string token = fmt::format("{}=", rpc::kTokenVariable);
  std::vector<char*> variables;
  for (char** variable = environ; *variable; ++variable) {
    if (!std::string_view(*variable).starts_with(token)) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  return variables;
}

// Under an emulator, the kernel may be unable to execute this program. The fork then has to do.
[[noreturn]] void work_without_exec() {
  std::vector<int> inherited;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    inherited.push_back(std::stoi(entry.path().filename()));
  for (const int descriptor : inherited) {
    if (descriptor > kControlDescriptor) close(descriptor);
  }
  unsetenv(rpc::kTokenVariable);
  run_worker();
}

[[noreturn]] void become_worker(pid_t parent, int control, char* const* environment) noexcept {
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
  // A terminal's Ctrl-C reaches the whole group, and is for the listener to act on.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGTERM, SIG_DFL);
  std::signal(SIGCHLD, SIG_DFL);
  if (dup2(control, kControlDescriptor) < 0 || fcntl(kControlDescriptor, F_SETFD, 0) != 0) _exit(1);
  const char* arguments[] = {"oarlock", kWorkerArgument.data(), nullptr};
  // This is the listener's own build, even if the file has been replaced since.
  execve("/proc/self/exe", const_cast<char* const*>(arguments), environment);
  work_without_exec();
}

}  // namespace

WorkerProcess::WorkerProcess() {
  int pair[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0) fail_to_start();
  control_ = rpc::Descriptor(pair[0]);
  const rpc::Descriptor theirs(pair[1]);
  const std::vector<char*> environment = environment_without_token();
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) fail_to_start();
  if (pid_ == 0) become_worker(parent, theirs.get(), environment.data());
}

WorkerProcess::~WorkerProcess() {
  kill();
  reap(true);
}

bool WorkerProcess::assign(const Assignment& assignment, int socket) {
  if (reap()) return false;
  ::kill(pid_, SIGCONT);  // In case it was stopped while it waited.
  const rpc::Descriptor control = std::move(control_);
  return send_assignment(control.get(), assignment, socket, status_.descriptor());
}

void WorkerProcess::kill() const {
  if (!exit_status_) ::kill(pid_, SIGKILL);
}

bool WorkerProcess::reap(bool waits) {
  int status = 0;
  if (!exit_status_ && TEMP_FAILURE_RETRY(waitpid(pid_, &status, waits ? 0 : WNOHANG)) != 0)
    exit_status_ = status;
  return exit_status_.has_value();
}

std::string WorkerProcess::fate() const {
  const int status = exit_status_.value_or(0);
  if (status == 0) return {};
  if (WIFEXITED(status))
    return fmt::format("its worker failed with status {}", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGKILL) return "its worker was killed, perhaps for want of memory";
  return fmt::format("its worker crashed ({})", strsignal(WTERMSIG(status)));
}

uint64_t WorkerProcess::resident_bytes() const {
  uint64_t total = 0;
  uint64_t resident = 0;
  uint64_t shared = 0;
  std::ifstream(fmt::format("/proc/{}/statm", pid_)) >> total >> resident >> shared;
  return (resident - std::min(resident, shared)) * static_cast<uint64_t>(getpagesize());
}

}  // namespace oarlock::server
