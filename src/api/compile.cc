#include "api/compile.h"

#include <algorithm>

#include "api/devices.h"
#include "compiler/compiler.h"
#include "program/placement_report.h"

namespace oarlock {

std::shared_ptr<const Program> compile(const SourceModel& model, const CompileOptions& options) {
  std::vector<Target> targets{target_for(is_host(options.device) ? options.device : "cpu")};
  const auto index_of = [&](const std::string& device) {
    Target target = target_for(device);
    const auto index = std::ranges::find(targets, target.device, &Target::device) - targets.begin();
    if (index == std::ssize(targets)) targets.push_back(std::move(target));
    return static_cast<int32_t>(index);
  };
  const int32_t default_device = index_of(options.device);
  std::vector<DeviceRule> rules;
  rules.reserve(options.place.size());
  for (const auto& [pattern, device] : options.place) rules.push_back({pattern, index_of(device)});
  return compile_model(model, {targets, options.optimize, default_device, options.strict}, rules,
                       options.shapes, options.keep);
}

PlacementReport placement_of(const Program& program) {
  return {program.devices, program.placement};
}

bool has_fallbacks(const Program& program) { return !program.placement.fallbacks.empty(); }
bool spans_devices(const Program& program) { return program.devices.size() > 1; }

std::optional<std::string> fallback_warning(const PlacementReport& report) {
  if (report.placement.fallbacks.empty()) return {};
  return fmt::format("{}, so the CPU does; strict placement makes this an error",
                     describe_fallbacks(report.placement.fallbacks, report.devices));
}

const Signature& signature_of(const Program& program) { return program.signature; }
std::string text_of(const Program& program) { return program.text; }
std::string bytecode_of(const Program& program) { return disassemble(program); }

}  // namespace oarlock
