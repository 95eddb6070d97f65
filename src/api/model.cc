#include "api/model.h"

#include <sstream>

#include "compiler/onnx/operators.h"

namespace oarlock {

std::vector<SupportedOperator> supported_operators() {
  std::vector<SupportedOperator> operators;
  for (const onnx::OperatorRow& row : onnx::all_operators()) {
    SupportedOperator entry{std::string(row.domain), std::string(row.name), {}};
    std::istringstream words{std::string(row.attributes)};
    for (std::string word; words >> word;) entry.attributes.push_back(word);
    operators.push_back(std::move(entry));
  }
  return operators;
}

std::vector<std::string> unsupported_operators(const SourceModel& model) {
  return onnx::find_unsupported(*model.graph);
}

}  // namespace oarlock
