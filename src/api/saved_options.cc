#include "api/saved_options.h"

#include <ranges>

#include "api/devices.h"
#include "base/glob.h"
#include "program/program.h"

namespace oarlock {

void check_options(const Program& saved, const CompileOptions& options, std::string_view name) {
  if (!options.shapes.empty() || !options.keep.empty() || !options.quantize.empty() ||
      (!options.optimize && saved.optimized)) {
    fail(ErrorKind::kInput,
         "'{}' is compiled already; give that option when compiling its ONNX model", name);
  }
  check_place(saved, options.place);
  if (options.strict) refuse_fallbacks(saved);
}

void check_place(const Program& saved, std::span<const PlacementRule> place) {
  std::vector<bool> is_decided(saved.placement.nodes.size());
  for (const auto& [pattern, name] : std::views::reverse(place)) {
    const std::string device = target_for(name).device;
    bool has_matched = false;
    bool agrees = true;
    for (size_t i = 0; i < is_decided.size(); ++i) {
      const Placement::Node& node = saved.placement.nodes[i];
      const bool is_there =
          saved.devices[node.requested] == device || saved.devices[node.device] == device;
      // The file does not keep each node's operator, so any node on that device may be meant.
      if (!matches_glob(pattern, node.name) && !(pattern.starts_with("op:") && is_there)) continue;
      has_matched = true;
      agrees &= is_there || is_decided[i];
      is_decided[i] = true;
    }
    if (has_matched && agrees) continue;
    fail(ErrorKind::kInput,
         "a .oar file is compiled already, and this one does not have '{}' on '{}'; give that "
         "placement when compiling its ONNX model",
         pattern, name);
  }
}

void refuse_fallbacks(const Program& program) {
  if (has_fallbacks(program))
    throw Error(ErrorKind::kDevice, fallback_warning(placement_of(program)).value_or(""));
}

}  // namespace oarlock
