#include "server/listener/server_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "rpc/security.h"

namespace oarlock::server {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "oarlock-serve-";

// Nothing if the folder is another user's, or a live server's.
rpc::Descriptor try_lock(const fs::path& folder) {
  rpc::Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status {};
  const bool is_ours = lock && fstat(lock.get(), &status) == 0 && status.st_uid == geteuid();
  return is_ours && flock(lock.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(lock) : rpc::Descriptor();
}

void remove_leftovers(const fs::path& parent) {
  constexpr size_t kRandomDigits = 16;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kPrefix) || name.size() != kPrefix.size() + kRandomDigits ||
        name.find_first_not_of("0123456789abcdef", kPrefix.size()) != std::string::npos)
      continue;
    if (const rpc::Descriptor lock = try_lock(entry.path())) fs::remove_all(entry.path(), ignored);
  }
}

}  // namespace

ServerFolder::ServerFolder(const fs::path& parent)
    : path_(fs::canonical(parent) / (std::string(kPrefix) + rpc::random_hex(8))) {
  remove_leftovers(parent);
  // It takes its name only once it is locked, or another server might take it for a leftover.
  const fs::path unlocked = path_.string() + ".new";
  if (mkdir(unlocked.c_str(), S_IRWXU) == 0) lock_ = try_lock(unlocked);
  if (!lock_ || rename(unlocked.c_str(), path_.c_str()) != 0)
    fail(ErrorKind::kRpc, "cannot make a folder in {}: {}", parent.string(), std::strerror(errno));
}

ServerFolder::~ServerFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace oarlock::server
