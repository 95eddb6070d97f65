// From a model file to a Program. Thread-safe.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "program/signature.h"

namespace oarlock {

struct Program;

struct CompileOptions {
  // "cpu", or "reference" for the plain kernels that the others are checked against.
  std::string device = "cpu";
  bool optimize = true;
  // Fixes the sizes of inputs, by name. A size of -1 stays as declared.
  std::map<std::string, Ints> shapes;
  // Values of the main graph to give as further outputs.
  std::vector<std::string> keep;
};

// Read a model with the functions of compiler/onnx/reader.h.
std::shared_ptr<const Program> compile(const SourceModel& model, const CompileOptions& options);

const Signature& signature_of(const Program& program);
// The final IR, and the disassembly.
std::string text_of(const Program& program);
std::string bytecode_of(const Program& program);

// The names of the devices present.
std::vector<std::string> available_devices();

}  // namespace oarlock
