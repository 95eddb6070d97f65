// A session on a device server. A run is one round trip, and runs are carried out in the order in
// which they were asked for. Resident results stay on the server, and cost nothing to feed again.
#pragma once

#include <memory>
#include <variant>

#include "api/remote_messages.h"
#include "rpc/socket.h"

namespace oarlock {

namespace rpc {
class Client;
}

// The path or the contents of an ONNX or .oar file, or a program that was loaded from the latter.
using RemoteModel = std::variant<std::string, Ref<Buffer>, std::shared_ptr<const Program>>;

class RemoteSession final : public AnySession {
 public:
  // Uploads what the server lacks of the model, its external data and `weights`, which may be null.
  // `check` is as in rpc::Patience, here and in every call that has no RunOptions.
  RemoteSession(std::shared_ptr<rpc::Client> client, const RemoteModel& model,
                const RemoteOptions& options, const WeightCache* weights,
                std::function<void()> check = {});
  // Cancels the asynchronous runs that are under way.
  ~RemoteSession() override;

  const Signature& signature() const override;
  int threads() const override;
  PlacementReport placement() const override;
  // Here it also gives the warning for the model as it was compiled.
  std::optional<std::string> take_warning() const override;

  void run(std::span<const Value> inputs, std::span<Value> outputs,
           const RunOptions& options) const override;
  void run_async(std::vector<Value> inputs, const RunOptions& options,
                 Completion done) const override;
  Profile profile(std::span<const Value> inputs, int runs,
                  const RunOptions& options) const override;
  size_t update_weights(const WeightCache& changes) const override;

  void trim() const override;
  MemoryUse memory_use() const override;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace oarlock
