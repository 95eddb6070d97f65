#include "api/quantization.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/element.h"
#include "base/math.h"
#include "core/value.h"
#include "program/graph_tensors.h"
#include "program/program.h"
#include "program/quantization.h"

namespace oarlock {
namespace {

class ErrorSums {
 public:
  // False if the two cannot be compared.
  bool add(const Value& output, const Value& exact) {
    if (output.is_tensor() && exact.is_tensor()) return add(output.as_tensor(), exact.as_tensor());
    if (!output.is_list() || !exact.is_list()) return output.is_none() && exact.is_none();
    return std::ranges::equal(output.as_list(), exact.as_list(),
                              [&](const Value& a, const Value& b) { return add(a, b); });
  }

  OutputError result() const {
    const double norms = std::sqrt(output_squares_) * std::sqrt(exact_squares_);
    const double both_zero = error_squares_ == 0 ? 1 : 0;
    return {std::sqrt(error_squares_ / (exact_squares_ > 0 ? exact_squares_ : 1)),
            norms > 0 ? overlap_ / norms : both_zero, largest_};
  }

 private:
  bool add(const Tensor& output, const Tensor& exact) {
    const DType type = exact.dtype();
    if (output.dtype() != type || output.shape() != exact.shape()) return false;
    if (type == DType::kString) return true;
    for (size_t at = 0, end = exact.layout.bytes(); at < end; at += size_of(type)) {
      const double a = load_as_double(type, output.data() + at);
      const double b = load_as_double(type, exact.data() + at);
      if ((std::isinf(a) && a == b) || (std::isnan(a) && std::isnan(b))) continue;
      if (!std::isfinite(a - b)) return false;
      largest_ = std::max(largest_, std::abs(a - b));
      error_squares_ += (a - b) * (a - b);
      overlap_ += a * b;
      output_squares_ += a * a;
      exact_squares_ += b * b;
    }
    return true;
  }

  double largest_ = 0;
  double error_squares_ = 0;
  double overlap_ = 0;
  double output_squares_ = 0;
  double exact_squares_ = 0;
};

}  // namespace

QuantizationSummary summarize_quantization(const Program& program) {
  std::map<std::string, Tensor> weights;
  const auto note = [&](const std::string& name, const Tensor& tensor) {
    if (!name.empty()) weights.try_emplace(name, tensor);
    return tensor;
  };
  for (const ProgramConstant& constant : program.constants) note(constant.name, constant.tensor);
  for (const auto& graph : program.deferred) replace_tensors(graph, note);

  QuantizationSummary summary;
  for (const auto& [name, tensor] : weights) {
    const size_t bytes = ceil_div(tensor.count() * info_of(tensor.dtype()).bits, 8);
    summary.bytes_after += bytes;
    if (name.ends_with(kQuantizationSuffix)) {
      summary.matrices.push_back(name.substr(0, name.size() - kQuantizationSuffix.size()));
      summary.bytes_before += Quantization::from_tensor(tensor).original.bytes();
    } else if (!name.ends_with(kQuantizedSuffix)) {
      summary.bytes_before += bytes;
    }
  }
  return summary;
}

std::optional<OutputError> error_of(const Value& output, const Value& exact) {
  ErrorSums sums;
  if (!sums.add(output, exact)) return {};
  return sums.result();
}

}  // namespace oarlock
