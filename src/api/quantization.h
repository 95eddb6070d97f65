// What CompileOptions::quantize has done to a program. Thread-safe.
#pragma once

#include <string>
#include <vector>

namespace oarlock {

struct Program;

struct QuantizationSummary {
  std::vector<std::string> matrices;  // By their names in the model, sorted.
  // Of all the model's initializers, as a file holds them.
  size_t bytes_before = 0;
  size_t bytes_after = 0;
};

// For a program that was compiled here, not loaded.
QuantizationSummary summarize_quantization(const Program& program);

}  // namespace oarlock
