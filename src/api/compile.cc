#include "api/compile.h"

#include <algorithm>

#include "api/custom_operators.h"
#include "api/devices.h"
#include "base/progress.h"
#include "compiler/compiler.h"
#include "program/placement_report.h"

namespace oarlock {
namespace {

DType codes_for(const std::string& quantize) {
  if (quantize.empty()) return DType::kUnknown;
  if (quantize == "int8") return DType::kUInt8;
  if (quantize == "int4") return DType::kUInt4;
  fail(ErrorKind::kInput, "quantize must be 'int8' or 'int4', not '{}'", quantize);
}

}  // namespace

std::shared_ptr<const Program> compile(const SourceModel& model, const CompileOptions& options) {
  const Progress progress("compiling " + model.origin);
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
  CompilerOptions compiler{targets, options.optimize, default_device, options.strict};
  compiler.custom = registered_inferences();
  return compile_model(model, std::move(compiler), rules, options.shapes, options.keep,
                       codes_for(options.quantize));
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
