// Puts files on a server, sending only what its store lacks. For one thread.
#pragma once

#include <memory>
#include <string>

#include "rpc/client.h"

namespace oarlock::rpc {

// The server keeps the files for as long as something holds folder().
class Uploader {
 public:
  Uploader(std::shared_ptr<Client> client, Patience patience);

  const Value& folder() const { return folder_; }

  // `name` is a relative path. The hash of a mapped file is remembered while that stays unchanged.
  void add(const std::string& name, const Ref<Buffer>& contents);

 private:
  std::string hash_of(const Buffer& contents) const;
  void send(const std::string& name, const Ref<Buffer>& contents, const std::string& hash);
  bool send_rest(const std::string& name, const Value& upload, const Ref<Buffer>& contents,
                 size_t offset);

  std::shared_ptr<Client> client_;
  Patience patience_;
  Value folder_;
};

}  // namespace oarlock::rpc
