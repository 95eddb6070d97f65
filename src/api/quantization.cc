#include "api/quantization.h"

#include <map>

#include "base/math.h"
#include "program/graph_tensors.h"
#include "program/program.h"
#include "program/quantization.h"

namespace oarlock {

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

}  // namespace oarlock
