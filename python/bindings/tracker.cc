#include "tracker.h"

#include "client.h"
#include "rpc/tracker/client.h"

namespace oarlock::python {
namespace {

rpc::Security security_of(nb::handle token) {
  return token.is_none() ? rpc::Security() : rpc::Security(from_python_text(token));
}

nb::str tracker_summary(nb::handle tracker, nb::handle token) {
  const rpc::Address address = rpc::Address::parse(from_python_text(tracker));
  const rpc::Security security = security_of(token);
  std::string json;
  call_engine(
      [&] { json = rpc::tracker_summary(address, security, {.check = check_signals}).json; });
  return to_python_text(json);
}

// `redeem(address, match_key)` gives None, or the reason why the ticket was of no use.
void lease_server(nb::handle tracker, nb::handle key, int64_t priority, double timeout,
                  nb::handle token, nb::handle redeem) {
  const rpc::LeaseRequest request{.tracker = rpc::Address::parse(from_python_text(tracker)),
                                  .key = from_python_text(key),
                                  .priority = priority,
                                  .timeout = timeout,
                                  .security = security_of(token),
                                  .check = check_signals};
  const auto redeem_in_python = [redeem](const rpc::Ticket& ticket) {
    const CallbackScope scope;
    if (!scope) fail(ErrorKind::kCancelled, "the interpreter is exiting");
    const nb::object failure = call_python([&] {
      return redeem(to_python_text(ticket.address.text()), to_python_text(ticket.match_key));
    });
    if (!failure.is_none()) throw Error(ErrorKind::kRpc, from_python_text(failure));
  };
  call_engine([&] { rpc::lease_server(request, redeem_in_python); });
}

}  // namespace

void bind_tracker(nb::module_& module) {
  module.def("check_token", [](nb::handle token) { security_of(token); });
  module.def("tracker_summary", tracker_summary, nb::arg(), nb::arg().none());
  module.def("lease_server", lease_server, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg());
}

}  // namespace oarlock::python
