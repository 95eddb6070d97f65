// What the compiler knows of a device. It follows from the name, so the device need not be present.
#pragma once

#include <span>
#include <string>

#include "program/evaluator.h"

namespace oarlock {

using Support = bool (*)(const Operation& op, std::span<const DType> inputs,
                         std::span<const DType> outputs);

struct Target {
  std::string device;
  Evaluator evaluator = nullptr;
  bool packs_weights = false;  // Whether its products and convolutions want them in panels.
  Support supports = nullptr;  // Whether it has a kernel, whatever the shapes. Null: it has all.
};

}  // namespace oarlock
