// Keeping a value as an output forbids any fusion across it, and fusions are the usual suspects. So
// the plain outputs are compared first. If they differ, a binary search over the nodes in their
// order keeps only the values that cross one cut: every earlier error that matters passes there.
#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "api/devices.h"
#include "api/model.h"
#include "api/saved_program.h"
#include "base/progress.h"
#include "base/text.h"
#include "base/wording.h"
#include "cli/difference.h"
#include "cli/engine.h"
#include "cli/inputs.h"
#include "cli/report.h"
#include "program/program.h"

namespace oarlock::cli {
namespace {

// A value that a node gives and the outputs need.
struct Produced {
  std::string name;
  size_t node = 0;
  size_t last_use = 0;  // The number of nodes, for an output of the graph.
};

// In the order of their nodes.
std::vector<Produced> needed_values(const SourceGraph& graph) {
  std::unordered_map<std::string_view, size_t> last_uses;
  for (const Declaration& output : graph.outputs) last_uses[output.name] = graph.nodes.size();
  std::vector<Produced> values;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const SourceNode& node = *graph.nodes[index];
    const size_t before = values.size();
    for (const std::string& name : node.outputs) {
      const auto use = last_uses.find(name);
      if (!name.empty() && use != last_uses.end()) values.push_back({name, index, use->second});
    }
    if (values.size() == before) continue;
    for (const std::string& name : node.inputs) last_uses.try_emplace(name, index);
    for (const std::string& name : node.captures) last_uses.try_emplace(name, index);
  }
  std::ranges::reverse(values);
  return values;
}

using Differences = std::unordered_map<std::string, Difference>;

class Comparison {
 public:
  explicit Comparison(const Options& options) : subject_(options), baseline_(options) {
    const Progress progress("comparing");
    if (is_saved_program(options.model)) {
      saved_ = compile_file(options);
      baseline_.device = options.against.empty() ? "reference" : options.against;
      subject_.optimize = baseline_.optimize = saved_->optimized;
    } else if (model_ = onnx::read_model_file(options.model); options.against.empty()) {
      baseline_.optimize = false;
    } else {
      baseline_.device = options.against;
      baseline_.place.clear();
      baseline_.strict = false;
    }
    std::shared_ptr<const Program> program = compile_for(subject_, {});
    signature_ = signature_of(*program);
    inputs_ = read_or_generate_inputs(signature_, options);
    outputs_ = compare(std::move(program), {});
  }

  std::string subject() const { return describe(subject_); }
  std::string baseline() const { return describe(baseline_); }
  const Signature& signature() const { return signature_; }
  const std::vector<Value>& inputs() const { return inputs_; }
  const Differences& outputs() const { return outputs_; }

  struct Culprit {
    const SourceNode* node = nullptr;
    std::string value;
    Difference difference;
  };

  // Nothing if no output that a node gives differs, or if the nodes are no longer known.
  std::optional<Culprit> find_first_culprit() const {
    if (saved_) return {};
    const std::vector<Produced> values = needed_values(*model_.graph);
    std::optional<Culprit> culprit;
    size_t cleared = 0;  // The nodes before this one agree.
    size_t suspect = 0;  // This one differs.
    const auto blame = [&](const Differences& differences, size_t end) {
      for (const Produced& value : values) {
        const auto found = differences.find(value.name);
        if (value.node >= end || found == differences.end() || found->second.is_tolerated) continue;
        suspect = value.node;
        culprit = {model_.graph->nodes[suspect].get(), value.name, found->second};
        return true;
      }
      return false;
    };
    blame(outputs_, model_.graph->nodes.size());
    Progress progress("finding the first node that differs", std::bit_width(suspect));
    while (cleared < suspect) {
      const size_t cut = (cleared + suspect + 1) / 2;
      std::vector<std::string> keep;
      for (const Produced& value : values) {
        const bool crosses = value.node < cut && value.last_use >= cut;
        if (crosses && !outputs_.contains(value.name)) keep.push_back(value.name);
      }
      if (!blame(compare(compile_for(subject_, keep), keep), cut)) cleared = cut;
      progress.advance();
    }
    return culprit;
  }

 private:
  // Whether the host's kernels take the place of every device that the file was compiled for.
  bool stands_in(const Options& side) const {
    return saved_ && &side == &baseline_ && is_host(side.device);
  }

  std::string describe(const Options& side) const {
    std::vector<std::string> devices{side.device};
    const auto add = [&](const std::string& device) {
      if (std::ranges::count(devices, device) == 0) devices.push_back(device);
    };
    if (!saved_) {
      for (const PlacementRule& rule : side.place) add(rule.device);
    } else if (!stands_in(side)) {
      const Placement& placement = saved_->placement;
      if (side.device == "cpu") devices = {saved_->devices[placement.default_device]};
      for (const Placement::Node& node : placement.nodes) {
        if (node.requested != placement.default_device) add(saved_->devices[node.requested]);
      }
    }
    return fmt::format("{} on {}", side.optimize ? "optimised" : "unoptimised",
                       join(devices, " and "));
  }

  Session open(std::shared_ptr<const Program> program, const Options& side) const {
    if (!stands_in(side)) return open_session(std::move(program), side);
    SessionOptions options{.threads = side.threads};
    for (const std::string& name : program->devices) {
      options.open_devices.push_back(
          std::make_shared<OpenDevice>(OpenDevice{target_for(name), open_device(side.device)}));
    }
    return {std::move(program), options};
  }

  std::shared_ptr<const Program> compile_for(const Options& side,
                                             const std::vector<std::string>& keep) const {
    if (saved_) return saved_;
    CompileOptions options = compile_options(side);
    options.keep = keep;
    return compile(model_, options);
  }

  std::vector<Value> run(std::shared_ptr<const Program> program, const Options& side) const {
    try {
      return run_once(open(std::move(program), side), inputs_, side);
    } catch (const Error& error) {
      throw error.within(describe(side));
    }
  }

  // `program` is the subject's, compiled with `keep`.
  Differences compare(std::shared_ptr<const Program> program,
                      const std::vector<std::string>& keep) const {
    const std::vector<Declaration> outputs = signature_of(*program).outputs;
    const std::vector<Value> actual = run(std::move(program), subject_);
    const std::vector<Value> expected = run(compile_for(baseline_, keep), baseline_);
    Differences differences;
    for (size_t i = 0; i < outputs.size(); ++i) {
      differences[outputs[i].name] = difference_between(actual[i], expected[i], subject_.tolerance);
    }
    return differences;
  }

  Options subject_;
  Options baseline_;
  SourceModel model_;
  std::shared_ptr<const Program> saved_;  // In its place, for a .oar file.
  Signature signature_;
  std::vector<Value> inputs_;
  Differences outputs_;
};

std::string difference_text(const Difference& difference) {
  if (difference.error == 0) return "identical";
  if (std::isinf(difference.error)) return difference.detail;
  return fmt::format("off by {:.2g} of its scale: {}", difference.error, difference.detail);
}

void print_as_json(const Comparison& comparison, bool match,
                   const std::optional<Comparison::Culprit>& culprit) {
  Json outputs = Json::array();
  for (const Declaration& output : comparison.signature().outputs) {
    const Difference& difference = comparison.outputs().at(output.name);
    outputs.push_back({{"name", output.name},
                       {"match", difference.is_tolerated},
                       {"error", difference.error},
                       {"detail", difference.detail}});
  }
  Json first;
  if (culprit) {
    first = {{"node", culprit->node->name},
             {"op_type", culprit->node->op_type},
             {"value", culprit->value},
             {"error", culprit->difference.error},
             {"detail", culprit->difference.detail}};
  }
  print_json({{"subject", comparison.subject()},
              {"baseline", comparison.baseline()},
              {"inputs", inputs_json(comparison.signature().inputs, comparison.inputs())},
              {"match", match},
              {"outputs", std::move(outputs)},
              {"first_difference", std::move(first)}});
}

void print_as_text(const Comparison& comparison, bool match,
                   const std::optional<Comparison::Culprit>& culprit) {
  fmt::print("Comparing {} against {}\nInputs: {}\n", comparison.subject(), comparison.baseline(),
             inputs_text(comparison.signature().inputs, comparison.inputs()));
  std::vector<std::vector<std::string>> rows;
  for (const Declaration& output : comparison.signature().outputs) {
    const Difference& difference = comparison.outputs().at(output.name);
    rows.push_back(
        {output.name, difference.is_tolerated ? "ok" : "DIFFERS", difference_text(difference)});
  }
  print_rows(rows);
  if (match) fmt::print("The outputs match.\n");
  if (!culprit) return;
  fmt::print("The first node that differs is '{}' ({}).\n  {}  {}\n",
             printable(culprit->node->name), culprit->node->op_type, printable(culprit->value),
             printable(difference_text(culprit->difference)));
}

}  // namespace

ExitStatus compare_command(const Options& options) {
  const Comparison comparison(options);
  const bool match = std::ranges::all_of(
      comparison.outputs(), [](const auto& output) { return output.second.is_tolerated; });
  const auto culprit = match ? std::nullopt : comparison.find_first_culprit();
  (options.json ? print_as_json : print_as_text)(comparison, match, culprit);
  return match ? kDone : kFailed;
}

}  // namespace oarlock::cli
