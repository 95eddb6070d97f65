#include "api/model.h"

#include <algorithm>
#include <cstring>
#include <sstream>

#include "api/custom_operators.h"
#include "compiler/onnx/operators.h"
#include "compiler/quantize.h"
#include "program/lazy_buffer.h"

namespace oarlock {
namespace {

void collect_initializers(const SourceGraph& graph, std::vector<Initializer>& found) {
  for (const auto& [name, tensor] : graph.initializers)
    found.push_back({name, contents_of(tensor)});
  for (const auto& node : graph.nodes) {
    for (const auto& entry : node->graphs) collect_initializers(*entry.second, found);
  }
}

bool is_same(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.count() == 0 || std::memcmp(a.data(), b.data(), a.layout.bytes()) == 0);
}

}  // namespace

std::vector<Initializer> weights_of(const SourceModel& model) {
  std::vector<Initializer> all;
  collect_initializers(*model.graph, all);
  std::map<std::string_view, const Tensor*> first;  // Null for a name that is left out.
  for (const auto& [name, tensor] : all) {
    const Tensor*& kept = first.try_emplace(name, &tensor).first->second;
    if (tensor.dtype() == DType::kString || (kept && kept != &tensor && !is_same(*kept, tensor)))
      kept = nullptr;
  }
  std::vector<Initializer> weights;
  std::ranges::copy_if(all, std::back_inserter(weights),
                       [&](const Initializer& each) { return first[each.name] == &each.tensor; });
  return weights;
}

std::vector<SupportedOperator> supported_operators() {
  std::vector<SupportedOperator> operators;
  for (const onnx::OperatorRow& row : onnx::all_operators()) {
    if (row.domain == kOwnDomain) continue;
    SupportedOperator entry{std::string(row.domain), std::string(row.name), {}};
    std::istringstream words{std::string(row.attributes)};
    for (std::string word; words >> word;) entry.attributes.push_back(word);
    operators.push_back(std::move(entry));
  }
  return operators;
}

std::vector<std::string> unsupported_operators(const SourceModel& model) {
  return onnx::find_unsupported(*model.graph, registered_inferences());
}

}  // namespace oarlock
