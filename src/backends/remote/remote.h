// A device of a server, for the VM of this process to use like its own. Thread-safe.
#pragma once

#include <memory>
#include <string>

#include "rpc/address.h"
#include "runtime/device/device.h"

namespace oarlock::rpc {
class Client;
}

namespace oarlock::remote {

constexpr std::string_view kPrefix = "rpc://";

// "rpc://HOST:PORT/DEVICE".
struct DeviceName {
  rpc::Address server;
  std::string device;

  // Anything else is a device error.
  static DeviceName parse(std::string_view text);
  std::string text() const;
};

// The same one for as long as anything uses it. It holds on to the connection.
std::shared_ptr<Device> open(const std::shared_ptr<rpc::Client>& client, const std::string& device);

// Connects with the token of the environment. The devices of one server share a connection. A
// server that cannot be reached is a device error, like any absent device.
std::shared_ptr<Device> open(const std::string& name);

}  // namespace oarlock::remote
