// A connection to a device server, as calls of its functions. Thread-safe.
//
// Calls are carried out in the order in which they were made. What a function throws keeps its
// kind; everything else is an RPC error. A TVM server will do for scalars, strings and bytes.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/memory_space.h"
#include "rpc/connection.h"
#include "rpc/encoding.h"
#include "runtime/sched/fork.h"

namespace oarlock::rpc {

class Client;

struct ConnectOptions {
  Address address;
  std::string key;
  Security security;
  std::optional<double> lease_seconds;
  Patience patience;
};

// Something that a server holds for as long as this lives.
struct RemoteObject final : Object {
  RemoteObject(std::shared_ptr<Client> client, uint64_t handle, Tag kind)
      : client(std::move(client)), handle(handle), kind(kind) {}
  ~RemoteObject() override;
  RemoteObject(const RemoteObject&) = delete;
  RemoteObject& operator=(const RemoteObject&) = delete;

  const std::shared_ptr<Client> client;
  const uint64_t handle;
  const Tag kind;  // kFunction, kModule, or anything else.
};

// A call that is on its way. Dropping it unfinished cancels it, and then its arguments may go too.
// For one thread.
class Call {
 public:
  Call(Call&& other) noexcept = default;
  Call& operator=(Call&&) = delete;
  ~Call();

  // Passing the deadline is a timeout error.
  Value get(const Patience& patience = {});

 private:
  friend class Client;
  Call(std::shared_ptr<Client> client, Connection::Pending request)
      : client_(std::move(client)), request_(std::move(request)) {}

  Reply get_reply(const Patience& patience);

  std::shared_ptr<Client> client_;
  Connection::Pending request_;
  bool has_value_ = false;  // Whether the reply is a function's result.
};

class Client final : public std::enable_shared_from_this<Client>, private References {
 public:
  using Done = std::function<void(Value result, std::optional<Error> error)>;

  static std::shared_ptr<Client> connect(const ConnectOptions& options);
  // Makes every later connect() in this process fail. A worker is no stepping stone.
  static void forbid_connecting();

  // `function` is a registered name, or a function that the server gave. A tensor that is in one of
  // this client's spaces goes as a reference, and any other as its contents. Tensors and bytes must
  // stay as they are until the call has ended.
  Call start(const Value& function, Value::List arguments);
  Value call(const Value& function, Value::List arguments, const Patience& patience = {}) {
    return start(function, std::move(arguments)).get(patience);
  }
  // Unless this throws, `done` is called once, in order, on a thread of the connection. It must not
  // throw. Gives a number for cancel().
  int64_t post(const Value& function, Value::List arguments, Done done);
  // Asks that a call stop, if it is running a model or is yet to. It still gets its answer.
  void cancel(int64_t number);

  // None for an unknown name.
  Value find_function(std::string_view name, const Patience& patience = {});

  // The memory of one of the server's devices. Its buffers keep this client alive.
  MemorySpace& space(const std::string& device);

  // Whether the server is Oarlock's.
  bool has_extensions() const { return call_handle_ != 0; }
  const Address& address() const { return address_; }
  const Connection& connection() const { return connection_; }
  // Gives the server back, with all that it holds.
  void close() { connection_.close(); }

  Client(Address address, std::unique_ptr<Stream> stream, std::optional<double> lease_seconds);
  ~Client() override;

 private:
  friend class Call;
  friend struct RemoteObject;
  class Space;

  void introduce(const Patience& patience);
  Call send(Packet packet, std::span<std::byte> target = {});
  Call look_up(std::string_view name);
  Packet plain_call(const Value& function, const Value::List& arguments);
  Value read_result(const Reply& reply);
  Value read_plain_result(std::span<const Item> items, const Ref<Buffer>& body);
  std::vector<uint64_t> take_released();
  void flush_released();

  std::optional<Reference> to_reference(const Value& value) override;
  Value from_reference(const Reference& reference) override;

  const Address address_;
  Connection connection_;
  uint64_t call_handle_ = 0;
  uint64_t cancel_handle_ = 0;

  ForkSafeMutex mutex_;
  std::vector<uint64_t> released_;  // They go with the next call.
  std::map<std::string, std::unique_ptr<Space>> spaces_;
};

}  // namespace oarlock::rpc
