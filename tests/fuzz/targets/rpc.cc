// What a client sends after its handshake. Each packet is carried out as a server's worker would,
// in a folder and a store that are made for the one input, and is also read as a client would read
// a reply.
#include <algorithm>
#include <filesystem>

#include "api/remote_messages.h"
#include "base/paths.h"
#include "rpc/client.h"
#include "server/functions/functions.h"
#include "server/worker/calls.h"
#include "server/worker/system_calls.h"
#include "tests/fuzz/harness.h"

namespace oarlock::fuzz {
namespace {

namespace fs = std::filesystem;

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

// Sessions and the time evaluator are left out: they take as many threads and as much time as they
// are told to. Echoing reads the messages of sessions.
void add_functions(server::Context& context) {
  server::add_device_functions(context);
  server::add_file_functions(context);
  server::add_module_functions(context);
  server::add_weight_functions(context);
  context.functions.add("oarlock.nothing", 0, [](server::Arguments) { return Value(); });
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

void converse(std::string_view input, const fs::path& folder, const fs::path& store) {
  server::Assignment assignment{.max_memory = uint64_t{64} << 20, .max_store = uint64_t{64} << 10};
  folder.native().copy(assignment.folder, sizeof(assignment.folder) - 1);
  store.native().copy(assignment.store, sizeof(assignment.store) - 1);
  // A kernel that is still at work when its client is next asked after has had its time.
  server::Context context(assignment, [] { return true; });
  fuzz::add_functions(context);
  rpc::Cursor stream(bytes_in(input));
  rpc::ByteSpan packet;
  while (expect_clean([&] { packet = stream.read_counted(); })) {
    expect_clean([&] {
      try {
        try_packet(context, rpc::Cursor(packet));
      } catch (...) {
        throw server::error_for_client(context);
      }
    });
  }
}

}  // namespace

void try_input(std::string_view input) {
  rpc::Client::forbid_connecting();
  const fs::path root = fs::canonical(scratch_folder()) / "server";
  fs::create_directories(root / "client");
  converse(input, root / "client", root / "blobs");
  for (const std::string& name : names_in_folder(root, ErrorKind::kInternal)) {
    if (name != "client" && name != "blobs")
      report_finding(name + " is outside the client's folder");
  }
  fs::remove_all(root);
}

}  // namespace oarlock::fuzz
