// Sends a weight cache to a server. For one thread.
#pragma once

#include <memory>

#include "rpc/client.h"

namespace oarlock {

class WeightCache;

enum class WeightUse : uint8_t {
  kLoad,    // Large arrays go through the store, since they may well be loaded again.
  kUpdate,  // Arrays go with the call, as far as they fit.
};

// Gives what the server's functions take as weights: [a folder of uploads with a manifest, or None;
// a list of [name, tensor]]. Weights that lie in files travel as those files, and so only once.
Value send_weights(const std::shared_ptr<rpc::Client>& client, const WeightCache& weights,
                   WeightUse use, bool verify, const rpc::Patience& patience);

}  // namespace oarlock
