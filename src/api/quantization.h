// What CompileOptions::quantize has done to a program. Thread-safe.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace oarlock {

class Value;
struct Program;

struct QuantizationSummary {
  std::vector<std::string> matrices;  // By their names in the model, sorted.
  // Of all the model's initializers, as a file holds them.
  size_t bytes_before = 0;
  size_t bytes_after = 0;
};

// For a program that was compiled here, not loaded.
QuantizationSummary summarize_quantization(const Program& program);

struct OutputError {
  double relative = 0;  // The L2 norm of the difference, over the exact output's unless that is 0.
  double cosine = 1;
  double largest = 0;  // The largest difference in one element.
};

// Over all the numbers of two dense host values, but for infinities and NaN on which they agree.
// None if their shapes differ, or which elements are finite.
std::optional<OutputError> error_of(const Value& output, const Value& exact);

}  // namespace oarlock
