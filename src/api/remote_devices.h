// The devices of servers, by name or over a connection that is open. Thread-safe.
#pragma once

#include <set>

#include "api/devices.h"

namespace oarlock {

namespace rpc {
class Client;
}

// Both take "rpc://HOST:PORT/DEVICE".
Target remote_target(const std::string& name);
std::shared_ptr<Device> open_remote(const std::string& name);

// `device` is the server's own name for it.
OpenDevice open_remote_on(const std::shared_ptr<rpc::Client>& client, const std::string& device);

// On connections of their own, with the token in that file or else that of the environment.
std::vector<std::shared_ptr<const OpenDevice>> open_remotes(const std::set<std::string>& names,
                                                            const std::string& token_file);

}  // namespace oarlock
