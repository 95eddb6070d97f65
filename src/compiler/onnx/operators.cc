#include "compiler/onnx/operators.h"

#include <algorithm>
#include <map>

#include "compiler/onnx/custom.h"
#include "compiler/onnx/ops/families.h"

namespace oarlock::onnx {
namespace {

std::pair<std::string_view, std::string_view> key_of(const OperatorRow& row) {
  return {row.domain, row.name};
}

bool knows_attribute(const OperatorRow& row, std::string_view name) {
  // Tools mark nodes with attributes like "__origin"; consumed_inputs was a hint for training.
  if (name.starts_with("__") || name == "consumed_inputs") return true;
  for (std::string_view rest = row.attributes; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(' '));
    if (word == name) return true;
    rest.remove_prefix(std::min(rest.size(), word.size() + 1));
  }
  return false;
}

struct Sighting {
  std::string first_node;
  int count = 0;
};

void collect_unsupported(const SourceGraph& graph, const CustomInferences& custom,
                         std::map<std::string, Sighting>& found) {
  for (const auto& node : graph.nodes) {
    if (find_custom(custom, *node)) continue;
    const auto report = [&](const std::string& detail) {
      Sighting& sighting = found[qualified_name(node->domain, node->op_type) + detail];
      if (sighting.count++ == 0) sighting.first_node = node->name;
    };
    const OperatorRow* row = find_operator(node->domain, node->op_type);
    if (!row) report("");
    const auto check = [&](const auto& attributes) {
      for (const auto& entry : attributes) {
        if (row && !knows_attribute(*row, entry.first)) {
          report(fmt::format(" with the attribute '{}'", entry.first));
        }
      }
    };
    check(node->attributes.entries());
    check(node->tensors);
    check(node->graphs);
    check(node->types);
    for (const auto& entry : node->graphs) collect_unsupported(*entry.second, custom, found);
  }
}

}  // namespace

const std::vector<OperatorRow>& all_operators() {
  static const std::vector<OperatorRow> rows = [] {
    std::vector<OperatorRow> all;
    for (const auto family : kFamilies) std::ranges::copy(family(), std::back_inserter(all));
    std::ranges::sort(all, {}, key_of);
    OARLOCK_ASSERT(std::ranges::adjacent_find(all, {}, key_of) == all.end());
    return all;
  }();
  return rows;
}

const OperatorRow* find_operator(std::string_view domain, std::string_view name) {
  const std::vector<OperatorRow>& rows = all_operators();
  const std::pair key{domain, name};
  const auto found = std::ranges::lower_bound(rows, key, {}, key_of);
  return found != rows.end() && key_of(*found) == key ? &*found : nullptr;
}

std::vector<std::string> find_unsupported(const SourceGraph& graph,
                                          const CustomInferences& custom) {
  std::map<std::string, Sighting> found;
  collect_unsupported(graph, custom, found);
  std::vector<std::string> lines;
  lines.reserve(found.size());
  for (const auto& [what, sighting] : found) {
    lines.push_back(sighting.count == 1 ? fmt::format("{} (node '{}')", what, sighting.first_node)
                                        : fmt::format("{} (node '{}' and {} more)", what,
                                                      sighting.first_node, sighting.count - 1));
  }
  return lines;
}

}  // namespace oarlock::onnx
