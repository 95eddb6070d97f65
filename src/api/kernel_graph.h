// What a compiled program does, as a graph to draw. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace oarlock {

struct Program;

struct KernelVertex {
  static constexpr int32_t kNone = -1;

  std::string title;               // A primitive, or the name of an input or an output.
  std::string type;                // Of its first result, where that is known.
  std::vector<std::string> nodes;  // The ONNX nodes whose work it does, the main one first.
  int32_t device = kNone;          // Into Program::devices. An input or an output has none.
  std::vector<int32_t> inputs;     // Earlier vertices.
  int32_t control = kNone;         // The innermost "if" or "loop" that decides whether it runs.
};

// In an order in which they can run. Weights are left out, and so is what one trip of a loop hands
// to the next.
std::vector<KernelVertex> kernel_graph(const Program& program);

}  // namespace oarlock
