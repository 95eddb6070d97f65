// What a remote device sends its server in one message. Decoding is a function of the bytes alone,
// checks only their form, and throws an input error.
//
//   oarlock.device.open(name) -> device
//   oarlock.device.execute(device, batch, data to write) -> [seconds in kernels, data read]
//   oarlock.device.constant(device, id, folder, file)
//
// The client names buffers and kernels itself. A buffer comes to be when it is first used, so
// neither allocating nor freeing takes a round trip.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/layout.h"

namespace oarlock::rpc::device {

constexpr const char* kOpenFunction = "oarlock.device.open";
constexpr const char* kExecuteFunction = "oarlock.device.execute";
constexpr const char* kConstantFunction = "oarlock.device.constant";

// The most that one batch reads.
constexpr size_t kMostBytesRead = size_t{256} << 20;

using Id = int64_t;

struct Place {
  Id buffer = 0;
  size_t buffer_size = 0;
  size_t offset = 0;
  bool operator==(const Place&) const = default;
};

// What has changed about a kernel since it last ran.
struct KernelUpdate {
  struct Definition {
    std::string operation;  // See program/format/operation.h.
    std::string node;       // Empty if it is no node's.
  };
  struct Shapes {
    std::vector<Layout> inputs;
    std::vector<Layout> outputs;
    std::vector<int64_t> dims;
  };

  Id kernel = 0;
  std::optional<Definition> definition;
  std::optional<Shapes> shapes;
  std::optional<std::vector<Place>> operands;  // The inputs, and then the outputs.
};

struct Run {
  std::vector<Id> kernels;
};
// The data of all the writes of a batch lie end to end, and so do those of its reads.
struct Write {
  Place target;
  size_t bytes = 0;
};
struct Read {
  Place source;
  size_t bytes = 0;
};
using Action = std::variant<Run, Write, Read>;

// In this order. All but the actions takes effect even if one of those fails.
struct Batch {
  std::vector<Id> freed;  // Buffers and kernels.
  bool trims = false;
  std::vector<KernelUpdate> updates;
  std::vector<Action> actions;
};

std::string encode_batch(const Batch& batch);
Batch decode_batch(std::string_view bytes);

}  // namespace oarlock::rpc::device
