// What a program takes and gives.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "program/source_graph.h"

namespace oarlock {

struct Signature {
  // Inputs that have an initializer come last, from `required_inputs` on, and may be left out.
  std::vector<Declaration> inputs;
  size_t required_inputs = 0;
  // As inferred, with the file's names for symbols, or else as declared.
  std::vector<Declaration> outputs;
  std::map<std::string, std::string> metadata;
};

}  // namespace oarlock
