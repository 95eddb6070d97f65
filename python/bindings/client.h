// `_core.Client` and `_core.RemoteObject`, which oarlock/_remote.py gives their public face.
#pragma once

#include <memory>

#include "interpreter.h"

namespace oarlock {
class AnySession;
namespace rpc {
class Client;
}
}  // namespace oarlock

namespace oarlock::python {

struct PythonClient {
  std::shared_ptr<rpc::Client> client;
};

// What `_core.Session` is made from, for a model on a server.
struct PythonRemoteSession {
  std::shared_ptr<const AnySession> session;
};

// For rpc::Patience::check, within call_engine().
void check_signals();

void bind_client(nb::module_& module);

}  // namespace oarlock::python
