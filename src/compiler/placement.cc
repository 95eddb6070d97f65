#include "compiler/placement.h"

#include <algorithm>
#include <unordered_set>

#include "base/glob.h"
#include "base/math.h"
#include "base/wording.h"
#include "program/placement_report.h"
#include "program/primitives/movement.h"

namespace oarlock {
namespace {

using passes::PlacementLog;

constexpr std::string_view kOperatorPrefix = "op:";

bool matches(const std::string& pattern, const SourceNode& node) {
  if (matches_glob(pattern, node.name)) return true;
  if (!pattern.starts_with(kOperatorPrefix)) return false;
  const std::string op = pattern.substr(kOperatorPrefix.size());
  return matches_glob(op, node.op_type) || op == node.domain + "." + node.op_type;
}

class DeviceRequests {
 public:
  explicit DeviceRequests(std::span<const DeviceRule> rules)
      : rules_(rules), has_matched_(rules.size()) {}

  void add(const SourceGraph& graph, int32_t inherited) {
    for (const auto& node : graph.nodes) {
      int32_t device = inherited;
      for (size_t i = 0; i < rules_.size(); ++i) {
        if (!matches(rules_[i].pattern, *node)) continue;
        device = rules_[i].device;
        has_matched_[i] = true;
      }
      nodes_.push_back({node->name, device, device});
      if (!rules_.empty()) operators_.insert(node->op_type);
      for (const auto& entry : node->graphs) add(*entry.second, device);
    }
  }

  std::vector<Placement::Node> finish() {
    for (size_t i = 0; i < rules_.size(); ++i) {
      if (has_matched_[i]) continue;
      fail(ErrorKind::kInput, "the placement pattern '{}' matches no node{}; {}", rules_[i].pattern,
           nearest(rules_[i].pattern), advice(rules_[i].pattern));
    }
    return std::move(nodes_);
  }

 private:
  std::string nearest(const std::string& pattern) const {
    if (!pattern.starts_with(kOperatorPrefix))
      return suggestion(pattern, nodes_, &Placement::Node::name);
    const std::vector<std::string_view> known(operators_.begin(), operators_.end());
    return suggestion(pattern.substr(kOperatorPrefix.size()), known);
  }

  std::string advice(const std::string& pattern) const {
    if (operators_.contains(pattern))
      return fmt::format("write 'op:{}' for every node of that operator", pattern);
    for (const Placement::Node& node : nodes_) {
      if (!pattern.empty() && node.name.starts_with(pattern))
        return fmt::format("'{}*' would match '{}'", pattern, node.name);
    }
    if (nodes_.empty()) return "the model has none";
    return fmt::format(
        "give a node's name, such as '{}', a glob over names, or 'op:' and an operator",
        nodes_[nodes_.size() / 2].name);
  }

  std::span<const DeviceRule> rules_;
  std::vector<bool> has_matched_;
  std::vector<Placement::Node> nodes_;
  std::unordered_set<std::string_view> operators_;
};

// The nodes that compute on shapes, and that the builder has folded away.
std::unordered_set<std::string_view> find_folded_shape_arithmetic(const ir::Module& module) {
  std::unordered_set<std::string_view> nodes;
  std::unordered_set<std::string_view> shapes;
  const auto is_shape = [&](const std::string& name) { return shapes.contains(name); };
  const auto is_folded = [](ir::Val value) {
    return !value || value->constant || value->produced_by(prim::kFromDims);
  };
  for (const auto& [node, outputs] : module.lowered) {
    const bool reads_shapes = node->op_type == "Shape" || node->op_type == "Size" ||
                              std::ranges::any_of(node->inputs, is_shape);
    if (!reads_shapes || outputs.empty() || !std::ranges::all_of(outputs, is_folded)) continue;
    nodes.insert(node->name);
    shapes.insert(node->outputs.begin(), node->outputs.end());
    shapes.erase("");
  }
  return nodes;
}

class CopyDescriber {
 public:
  CopyDescriber(const ir::Module& module, const PlacementLog& log, const NamedSizes& sizes)
      : module_(module), log_(log), sizes_(sizes) {}

  Placement::Copy describe(const PlacementLog::Copy& copy) const {
    const Type& type = copy.value->type;
    const int32_t writer = copy.value->producer ? passes::origin_of(*copy.value->producer) : -1;
    const bool is_fixed = type.is_ranked_tensor() && type.count().is_constant();
    return {copy.value->name ? *copy.value->name : name_of_node(writer),
            copy.source,
            copy.target,
            reason(copy, writer),
            to_string(sizes_.describe(type, {})),
            is_fixed
                ? saturating_mul(type.count().constant(), static_cast<int64_t>(size_of(type.dtype)))
                : -1};
  }

 private:
  std::string name_of_node(int32_t origin) const {
    return origin < 0 ? "?" : module_.source_names[origin];
  }

  std::string where(int32_t origin, int32_t device) const {
    std::string text =
        fmt::format("'{}' runs on {}", name_of_node(origin), module_.targets[device].device);
    if (const auto fallback = log_.fallbacks.find(origin); fallback != log_.fallbacks.end()) {
      text += fmt::format(" because {} lacks this {}", module_.targets[fallback->second].device,
                          module_.lowered[origin].node->op_type);
    } else if (log_.hosted.contains(origin) &&
               module_.requested_device(name_of_node(origin)) != 0) {
      text += " because the host works out shapes and sequences";
    }
    return text;
  }

  std::string reason(const PlacementLog::Copy& copy, int32_t writer) const {
    using Need = PlacementLog::Need;
    const std::string reader = name_of_node(copy.reader);
    if (copy.need == Need::kControl) return fmt::format("the host reads it for '{}'", reader);
    if (copy.need == Need::kJoining)
      return fmt::format("the host joins or splits it for '{}'", reader);
    if (copy.need == Need::kRelay)
      return fmt::format("it goes through the host on its way to '{}'", reader);
    const bool is_forced = log_.fallbacks.contains(writer) || log_.hosted.contains(writer);
    const std::string need = where(copy.reader, copy.target);
    return is_forced ? fmt::format("{}, but {}", need, where(writer, kHost)) : need;
  }

  const ir::Module& module_;
  const PlacementLog& log_;
  const NamedSizes& sizes_;
};

}  // namespace

std::vector<Placement::Node> request_devices(const SourceGraph& graph, int32_t default_device,
                                             std::span<const DeviceRule> rules) {
  DeviceRequests requests(rules);
  requests.add(graph, default_device);
  return requests.finish();
}

void describe_placement(const ir::Module& module, const PlacementLog& log, const NamedSizes& sizes,
                        Placement& placement) {
  std::unordered_set<std::string_view> on_host = find_folded_shape_arithmetic(module);
  for (const int32_t origin : log.hosted) {
    if (origin >= 0) on_host.insert(module.source_names[origin]);
  }
  for (const auto& [origin, device] : log.fallbacks) {
    const SourceNode& node = *module.lowered[origin].node;
    on_host.insert(node.name);
    placement.fallbacks.push_back({node.name, node.op_type, device});
  }
  for (const std::string_view moved : on_host) {
    const std::string name(moved);
    placement.nodes.push_back({name, module.requested_device(name), kHost});
  }
  const CopyDescriber describer(module, log, sizes);
  for (const PlacementLog::Copy& copy : log.copies)
    placement.copies.push_back(describer.describe(copy));

  if (!placement.strict || placement.fallbacks.empty()) return;
  std::vector<std::string> devices;
  for (const Target& target : module.targets) devices.push_back(target.device);
  fail(ErrorKind::kDevice,
       "{}, and strict placement forbids falling back to the CPU; place such nodes on 'cpu', or "
       "turn strict off",
       describe_fallbacks(placement.fallbacks, devices));
}

}  // namespace oarlock
