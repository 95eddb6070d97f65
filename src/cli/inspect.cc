#include <algorithm>
#include <set>

#include "api/model.h"
#include "api/saved_program.h"
#include "base/text.h"
#include "base/wording.h"
#include "cli/dot.h"
#include "cli/engine.h"
#include "cli/inputs.h"
#include "cli/placement.h"
#include "cli/report.h"
#include "program/format/container.h"
#include "program/program.h"

namespace oarlock::cli {
namespace {

constexpr double kDefaultTimeout = 10;

struct Findings {
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::map<std::string, int64_t> operators;
  std::vector<std::string> unsupported;
  std::optional<PlacementReport> placement;
  size_t file_weights = 0;
  std::optional<size_t> prepared_weights;
  std::optional<size_t> working;
  std::string working_note;  // The inputs that it was measured with, or why it was not.
};

void survey(const SourceGraph& graph, Findings& findings) {
  for (const Initializer& weight : graph.initializers) {
    findings.file_weights += weight.tensor.layout.bytes();
  }
  for (const auto& node : graph.nodes) {
    ++findings.operators[node->domain.empty() ? node->op_type : node->domain + "." + node->op_type];
    for (const auto& entry : node->tensors) findings.file_weights += entry.second.layout.bytes();
    for (const auto& entry : node->graphs) survey(*entry.second, findings);
  }
}

// All that can be told without compiling.
Findings read_findings(const SourceModel& model) {
  Findings findings{.outputs = model.graph->outputs, .unsupported = unsupported_operators(model)};
  std::set<std::string_view> defaults;
  for (const Initializer& weight : model.graph->initializers) defaults.insert(weight.name);
  for (const Declaration& input : model.graph->inputs) {
    if (!defaults.contains(input.name)) findings.inputs.push_back(input);
  }
  survey(*model.graph, findings);
  return findings;
}

// A .oar file stands as a model without a graph.
SourceModel read_source(const Options& options) {
  if (!is_saved_program(options.model)) return onnx::read_model_file(options.model);
  return {.origin = options.model, .opsets = {{".oar", format::kVersion}}};
}

// Its operators are the primitives that it was compiled to, and those that are compiled later.
Findings read_findings(const Program& program) {
  const Signature& signature = program.signature;
  Findings findings{.inputs = signature.inputs, .outputs = signature.outputs};
  findings.inputs.resize(signature.required_inputs);
  for (const Region& region : program.main.regions) {
    for (const Step& step : region.steps)
      ++findings.operators[std::string(step.op.primitive->name)];
  }
  for (const Instruction& instruction : program.main.code) {
    if (instruction.opcode == Opcode::kInvoke) survey(*program.deferred[instruction.b], findings);
  }
  findings.file_weights = program.image->size();
  return findings;
}

std::shared_ptr<const Program> compile_at_shapes(const SourceModel& model, const Options& options) {
  if (!model.graph) return compile_file(options);
  CompileOptions compiling = compile_options(options);
  compiling.shapes = options.shapes;
  return compile(model, compiling);
}

// Sizes may depend on the data, so only a run can tell the working memory.
void add_compiled_findings(const SourceModel& model, Options options, Findings& findings) {
  std::shared_ptr<const Program> program = compile_at_shapes(model, options);
  findings.placement = placement_of(*program);  // Shown even if a device is absent.
  const Session session = open_session(std::move(program), options);
  findings.outputs = session.signature().outputs;
  options.timeout = options.timeout.value_or(kDefaultTimeout);
  try {
    const std::vector<Value> inputs = read_or_generate_inputs(session.signature(), options);
    const std::vector<Value> outputs = run_once(session, inputs, options);
    findings.working = session.memory_use().working;
    findings.working_note = "for " + inputs_text(session.signature().inputs, inputs);
  } catch (const Error& error) {
    if (!options.inputs.empty()) throw;
    findings.working_note = fmt::format("a run on generated inputs failed: {}", error.what());
  }
  findings.placement = session.placement();
  findings.prepared_weights = session.memory_use().weights;
}

Json declarations_json(const std::vector<Declaration>& declarations) {
  Json list = Json::array();
  for (const auto& [name, type] : declarations) {
    Json shape = type.ranked ? Json::array() : Json();
    for (const DeclaredDim& dim : type.shape) {
      shape.push_back(dim.size >= 0 ? Json(dim.size) : Json(dim.name.empty() ? "?" : dim.name));
    }
    list.push_back({{"name", name},
                    {"type", to_string(type)},
                    {"dtype", type.dtype == DType::kUnknown ? Json() : Json(name_of(type.dtype))},
                    {"shape", std::move(shape)}});
  }
  return list;
}

Json findings_json(const SourceModel& model, const Findings& findings) {
  const auto or_null = [](std::optional<size_t> size) { return size ? Json(*size) : Json(); };
  return {{"model", model.origin},
          {"opsets", model.opsets},
          {"metadata", model.metadata},
          {"inputs", declarations_json(findings.inputs)},
          {"outputs", declarations_json(findings.outputs)},
          {"operators", findings.operators},
          {"unsupported", findings.unsupported},
          {"placement", findings.placement ? placement_json(*findings.placement) : Json()},
          {"memory",
           {{"file_weights", findings.file_weights},
            {"prepared_weights", or_null(findings.prepared_weights)},
            {"working", or_null(findings.working)},
            {"note", findings.working_note}}}};
}

void print_declarations(std::string_view title, const std::vector<Declaration>& declarations) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(declarations.size());
  for (const auto& [name, type] : declarations) rows.push_back({name, to_string(type)});
  fmt::print("\n{}\n", title);
  print_rows(rows);
}

void print_operators(const Findings& findings) {
  std::vector<std::pair<std::string, int64_t>> counts(findings.operators.begin(),
                                                      findings.operators.end());
  std::ranges::stable_sort(counts,
                           [](const auto& a, const auto& b) { return a.second > b.second; });
  int64_t total = 0;
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, count] : counts) {
    rows.push_back({name, std::to_string(count)});
    total += count;
  }
  fmt::print("\nOperators ({} in all)\n", total);
  print_rows(rows);
  if (findings.unsupported.empty()) return;
  fmt::print(
      "\nUnsupported, so this model cannot run\n  {}\n",
      join(findings.unsupported, "\n  ", [](const std::string& line) { return printable(line); }));
}

void print_findings(const SourceModel& model, const Findings& findings) {
  const auto opset_text = [](const auto& opset) {
    return fmt::format("{} {}", opset.first.empty() ? "opset" : opset.first, opset.second);
  };
  fmt::print("{} ({})\n", model.origin, printable(join(model.opsets, ", ", opset_text)));
  print_declarations("Inputs", findings.inputs);
  print_declarations("Outputs", findings.outputs);
  print_operators(findings);
  if (findings.placement) print_placement(*findings.placement);
  const auto or_unknown = [](std::optional<size_t> size) { return size ? size_text(*size) : "-"; };
  fmt::print("\nMemory\n");
  print_rows({{"weights in the file", size_text(findings.file_weights)},
              {"weights, prepared", or_unknown(findings.prepared_weights)},
              {"working", or_unknown(findings.working), findings.working_note}});
}

void print_listings(const SourceModel& model, const Options& options) {
  Json listings = Json::object();
  if (options.dot && !model.graph) {
    listings["dot"] = to_dot(*compile_file(options));
  } else if (options.dot) {
    // With nothing to place, even a model that does not compile can be drawn.
    const bool is_placed = options.device != "cpu" || !options.place.empty();
    listings["dot"] =
        to_dot(*model.graph,
               is_placed ? placement_of(*compile_at_shapes(model, options)) : PlacementReport{});
  }
  if (options.ir || options.bytecode) {
    const std::shared_ptr<const Program> program = compile_at_shapes(model, options);
    if (options.ir) listings["ir"] = text_of(*program);
    if (options.bytecode) listings["bytecode"] = bytecode_of(*program);
  }
  if (options.json) return print_json(listings);
  for (const Json& listing : listings)
    fmt::print("{}", printable(listing.get_ref<const std::string&>(), "\n"));
}

}  // namespace

ExitStatus inspect_command(const Options& options) {
  SourceModel model = read_source(options);
  if (options.dot || options.ir || options.bytecode) {
    print_listings(model, options);
    return kDone;
  }
  const auto saved = model.graph ? nullptr : load_program(options.model, {.verify = false});
  if (saved) model.metadata = saved->signature.metadata;
  Findings findings = saved ? read_findings(*saved) : read_findings(model);
  std::exception_ptr failure;
  try {
    if (findings.unsupported.empty()) add_compiled_findings(model, options, findings);
  } catch (const Error&) {
    failure = std::current_exception();  // What the file says helps most when it does not compile.
  }
  if (options.json) {
    print_json(findings_json(model, findings));
  } else {
    print_findings(model, findings);
  }
  if (failure) std::rethrow_exception(failure);
  return kDone;
}

}  // namespace oarlock::cli
