// What a client sends after its handshake. Each packet is carried out as a server's worker would,
// with the functions that touch no files, and is also read as a client would read a reply.
#include "api/remote_messages.h"
#include "rpc/client.h"
#include "server/functions/functions.h"
#include "server/worker/calls.h"
#include "server/worker/system_calls.h"
#include "tests/fuzz/harness.h"

namespace oarlock::fuzz {
namespace {

template <class... Messages>
void unpack_as_each(const Value& value) {
  const auto try_one = [&]<class Message>(Message*) {
    try {
      unpack<Message>(value);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;
    }
  };
  (try_one(static_cast<Messages*>(nullptr)), ...);
}

void add_harmless_functions(server::Context& context) {
  server::add_device_functions(context);
  context.functions.add("oarlock.hello", 1, [](server::Arguments) { return Value(); });
  context.functions.add("oarlock.echo", 1, [](server::Arguments arguments) {
    unpack_as_each<RemoteOptions, RemoteSummary, RemoteRun, Profile, PlacementReport, MemoryUse>(
        arguments[0]);
    return arguments[0];
  });
}

void try_packet(server::Context& context, rpc::Cursor packet) {
  const rpc::Code code = rpc::to_code(packet.read<int32_t>());
  const rpc::ByteSpan body = packet.rest();
  if (code == rpc::Code::kException) {
    rpc::parse_error(rpc::chars_of(body));
    rpc::parse_greeting(rpc::chars_of(body));
  } else if (code == rpc::Code::kCopyToRemote || code == rpc::Code::kCopyFromRemote) {
    const rpc::WireTensor tensor = packet.read_tensor();
    context.handles.writable(tensor.handle, tensor.offset, packet.read<uint64_t>()).clone();
  } else if (code == rpc::Code::kCall) {
    const Ref<Buffer> copy = context.allocate(body.size());
    std::ranges::copy(body, copy->host());
    server::is_cancellation(context, body, 1);
    server::carry_out_call(context, copy).seal();
  } else {
    server::carry_out_system_call(context, code, body).seal();
  }
}

}  // namespace

void try_input(std::string_view input) {
  rpc::Client::forbid_connecting();
  // A kernel that is still at work when its client is next asked after has had its time.
  server::Context context({.max_memory = uint64_t{64} << 20}, [] { return true; });
  add_harmless_functions(context);
  rpc::Cursor stream(bytes_in(input));
  rpc::ByteSpan packet;
  while (expect_clean([&] { packet = stream.read_counted(); }))
    expect_clean([&] { try_packet(context, rpc::Cursor(packet)); });
}

}  // namespace oarlock::fuzz
