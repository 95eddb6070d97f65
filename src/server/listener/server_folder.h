// The folder in which a server keeps its clients' folders, for as long as it runs.
#pragma once

#include <filesystem>

#include "rpc/socket.h"

namespace oarlock::server {

class ServerFolder {
 public:
  // Makes one in `parent`, and removes those that this user's killed servers have left there.
  explicit ServerFolder(const std::filesystem::path& parent);
  ~ServerFolder();
  ServerFolder(const ServerFolder&) = delete;
  ServerFolder& operator=(const ServerFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  rpc::Descriptor lock_;
};

}  // namespace oarlock::server
