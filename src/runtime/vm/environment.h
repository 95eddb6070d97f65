// What the programs of one session run with. Immutable once it is shared.
#pragma once

#include <memory>
#include <vector>

#include "core/registry.h"
#include "runtime/device/device.h"

namespace oarlock {

struct Environment {
  std::vector<std::shared_ptr<Device>> devices;  // As Program::devices lists them.
  std::shared_ptr<ThreadPool> pool;
  int threads = 1;
  FunctionRegistry functions;
  // That the source of deferred functions lies in.
  std::vector<std::shared_ptr<const MappedFile>> files;
};

// Adds every function that generated code may call, except the compiler.
void add_builtins(FunctionRegistry& registry);

}  // namespace oarlock
