#include "cli/placement.h"

#include <algorithm>

namespace oarlock::cli {

Json placement_json(const PlacementReport& report) {
  const auto& [devices, placement] = report;
  // Names are unique, and an ordered object would search for each.
  Json::object_t nodes;
  nodes.reserve(placement.nodes.size());
  for (const Placement::Node& node : placement.nodes)
    nodes.emplace_back(node.name, devices[node.device]);
  Json copies = Json::array();
  for (const Placement::Copy& copy : placement.copies) {
    copies.push_back({{"value", copy.value},
                      {"source", devices[copy.source]},
                      {"target", devices[copy.target]},
                      {"reason", copy.reason},
                      {"type", copy.type},
                      {"bytes", copy.bytes < 0 ? Json() : Json(copy.bytes)}});
  }
  Json fallbacks = Json::object();
  for (const Placement::Fallback& fallback : placement.fallbacks)
    fallbacks[fallback.node] = devices[fallback.device];
  return {{"nodes", std::move(nodes)},
          {"copies", std::move(copies)},
          {"fallbacks", std::move(fallbacks)}};
}

std::string size_text(const Placement::Copy& copy) {
  if (copy.bytes < 0) return copy.type;
  return fmt::format("{}, {}", copy.type, size_text(static_cast<size_t>(copy.bytes)));
}

void print_placement(const PlacementReport& report) {
  const std::vector<std::string>& devices = report.devices;
  const Placement& placement = report.placement;
  const auto is_usual = [&](const Placement::Node& node) {
    return node.device == placement.default_device;
  };
  std::vector<std::vector<std::string>> rows;
  if (std::ranges::all_of(placement.nodes, is_usual)) {
    rows.push_back({"every node", devices[placement.default_device]});
  } else {
    for (const Placement::Node& node : placement.nodes)
      rows.push_back({node.name, devices[node.device]});
  }
  fmt::print("\nPlacement\n");
  print_rows(rows);
  if (placement.copies.empty()) return;
  rows.clear();
  for (const Placement::Copy& copy : placement.copies) {
    rows.push_back({copy.value, fmt::format("{} -> {}", devices[copy.source], devices[copy.target]),
                    size_text(copy), copy.reason});
  }
  fmt::print("\nCopies between nodes ({})\n", rows.size());
  print_rows(rows);
}

}  // namespace oarlock::cli
