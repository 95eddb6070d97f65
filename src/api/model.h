// ONNX files before they are compiled: reading them, and what Oarlock supports of them.
// Thread-safe.
#pragma once

#include <string>
#include <vector>

#include "compiler/onnx/reader.h"

namespace oarlock {

struct SupportedOperator {
  std::string domain;  // Empty for the default one.
  std::string name;
  std::vector<std::string> attributes;
};

// Sorted by domain, then by name.
std::vector<SupportedOperator> supported_operators();

// The initializers, at any depth, that a weight cache can stand in for: not strings, nor those
// whose name subgraphs give to different tensors.
std::vector<Initializer> weights_of(const SourceModel& model);

// One line for each operator or attribute that the model uses and Oarlock lacks.
std::vector<std::string> unsupported_operators(const SourceModel& model);

}  // namespace oarlock
