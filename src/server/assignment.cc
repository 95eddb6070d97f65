#include "server/assignment.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace oarlock::server {
namespace {

using Descriptors = std::array<int, 2>;

struct Envelope {
  explicit Envelope(const Assignment& assignment)
      : contents{const_cast<Assignment*>(&assignment), sizeof(assignment)} {}

  iovec contents;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(Descriptors))] = {};
  msghdr message{.msg_iov = &contents,
                 .msg_iovlen = 1,
                 .msg_control = control,
                 .msg_controllen = sizeof(control)};
};

[[noreturn]] void fail_to_share() {
  fail(ErrorKind::kRpc, "cannot share memory with a worker: {}", std::strerror(errno));
}

rpc::Descriptor create_memory() {
  rpc::Descriptor memory(memfd_create("oarlock-worker", MFD_CLOEXEC));
  if (!memory || ftruncate(memory.get(), sizeof(WorkerStatus::Fields)) != 0) fail_to_share();
  return memory;
}

}  // namespace

WorkerStatus::WorkerStatus() : WorkerStatus(create_memory()) {}

WorkerStatus::WorkerStatus(rpc::Descriptor memory) : memory_(std::move(memory)) {
  void* address =
      mmap(nullptr, sizeof(Fields), PROT_READ | PROT_WRITE, MAP_SHARED, memory_.get(), 0);
  if (address == MAP_FAILED) fail_to_share();
  fields_ = static_cast<Fields*>(address);
}

WorkerStatus::~WorkerStatus() { munmap(fields_, sizeof(Fields)); }

bool send_assignment(int control, const Assignment& assignment, int socket, int status) {
  Envelope envelope(assignment);
  const Descriptors descriptors{socket, status};
  cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  header->cmsg_len = CMSG_LEN(sizeof(descriptors));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), descriptors.data(), sizeof(descriptors));
  return sendmsg(control, &envelope.message, MSG_NOSIGNAL | MSG_DONTWAIT) == sizeof(assignment);
}

std::optional<ReceivedAssignment> receive_assignment(int control) {
  ReceivedAssignment received;
  Envelope envelope(received.assignment);
  const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(control, &envelope.message, MSG_CMSG_CLOEXEC));
  const cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  if (size != sizeof(Assignment) || !header || header->cmsg_len != CMSG_LEN(sizeof(Descriptors)))
    return {};
  Descriptors descriptors;
  std::memcpy(descriptors.data(), CMSG_DATA(header), sizeof(descriptors));
  received.socket = rpc::Descriptor(descriptors[0]);
  received.status = rpc::Descriptor(descriptors[1]);
  return received;
}

}  // namespace oarlock::server
