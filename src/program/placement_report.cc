#include "program/placement_report.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/text.h"

namespace oarlock {

void apply_moves(std::span<const Placement::Node> moved, Placement& placement) {
  if (moved.empty()) return;
  std::unordered_map<std::string_view, int32_t> devices;
  for (const Placement::Node& node : moved) devices[node.name] = node.device;
  for (Placement::Node& node : placement.nodes) {
    if (const auto found = devices.find(node.name); found != devices.end())
      node.device = found->second;
  }
}

void merge(const Placement& part, Placement& whole) {
  apply_moves(part.nodes, whole);
  for (const Placement::Copy& copy : part.copies) {
    const auto is_same = [&](const Placement::Copy& known) {
      return known.value == copy.value && known.source == copy.source &&
             known.target == copy.target;
    };
    if (std::ranges::none_of(whole.copies, is_same)) whole.copies.push_back(copy);
  }
  for (const Placement::Fallback& fallback : part.fallbacks) {
    if (std::ranges::count(whole.fallbacks, fallback.node, &Placement::Fallback::node) == 0)
      whole.fallbacks.push_back(fallback);
  }
}

std::string describe_fallbacks(std::span<const Placement::Fallback> fallbacks,
                               std::span<const std::string> devices) {
  std::map<int32_t, std::map<std::string_view, std::vector<std::string_view>>> groups;
  for (const auto& [node, op_type, device] : fallbacks) groups[device][op_type].push_back(node);
  const auto operator_text = [](const auto& group) {
    const auto& [op_type, nodes] = group;
    const std::string more = nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "";
    return fmt::format("{} (node '{}'{})", op_type, nodes[0], more);
  };
  return join(groups, "; ", [&](const auto& group) {
    return fmt::format("{} cannot run {}", devices[group.first],
                       join(group.second, ", ", operator_text));
  });
}

}  // namespace oarlock
