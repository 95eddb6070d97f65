// From a model file to a Program. Thread-safe.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "program/placement.h"
#include "program/signature.h"

namespace oarlock {

struct Program;

struct CompileOptions {
  // The default: any device, present or not, or "reference" for the plain kernels that the others
  // are checked against.
  std::string device = "cpu";
  bool optimize = true;
  // Fixes the sizes of inputs, by name. A size of -1 stays as declared.
  std::map<std::string, Ints> shapes;
  // Values of the main graph to give as further outputs.
  std::vector<std::string> keep;
  // The exceptions to `device`. The last match wins, and one that matches nothing is an error.
  std::vector<PlacementRule> place;
  // Whether an operator that its device lacks is an error, instead of running on the CPU.
  bool strict = false;
  // "int8" or "int4" rounds the weights of products and lookups. Empty leaves them as they are.
  std::string quantize;
};

// Read a model with the functions of compiler/onnx/reader.h.
std::shared_ptr<const Program> compile(const SourceModel& model, const CompileOptions& options);

const Signature& signature_of(const Program& program);
// The final IR, and the disassembly.
std::string text_of(const Program& program);
std::string bytecode_of(const Program& program);

struct PlacementReport {
  std::vector<std::string> devices;
  Placement placement;
};

PlacementReport placement_of(const Program& program);
bool has_fallbacks(const Program& program);
bool spans_devices(const Program& program);
// One line for all the nodes that run on the CPU because their devices lack them, if there are any.
std::optional<std::string> fallback_warning(const PlacementReport& report);

// The names of the devices present.
std::vector<std::string> available_devices();

}  // namespace oarlock
