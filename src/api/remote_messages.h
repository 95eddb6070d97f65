// What a remote session and its server tell each other, as Values: a structure is the list of its
// members. Unpacking checks everything that the rest of Oarlock would trust. Thread-safe.
#pragma once

#include <optional>

#include "api/any_session.h"

namespace oarlock {

// How to open a model. The devices are the server's.
struct RemoteOptions {
  CompileOptions compile;
  int threads = 0;
  std::string pool;  // A registered one's name. Empty for the default.
  bool weights_are_partial = false;
  bool verify = true;
};

struct RemoteSummary {
  Signature signature;
  int threads = 0;
  std::optional<std::string> warning;
};

struct RemoteRun {
  std::optional<double> timeout_seconds;
  std::vector<bool> resident;
};

// For those three, Profile, PlacementReport and MemoryUse.
template <class Message>
Value pack(const Message& message);
template <class Message>
Message unpack(const Value& value);

}  // namespace oarlock
