#include "compiler/compiler.h"

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "compiler/codegen/codegen.h"
#include "compiler/interface.h"
#include "compiler/onnx/importer.h"
#include "compiler/onnx/operators.h"
#include "compiler/passes/passes.h"
#include "compiler/placement.h"
#include "compiler/quantize.h"
#include "core/memory_space.h"
#include "program/placement_report.h"

namespace oarlock {
namespace {

void mark(ir::Module& module, const CompilerOptions& options) {
  module.default_device = options.default_device;
  module.markers = options.markers;
}

std::shared_ptr<const ir::Markers> markers_for(std::span<const Placement::Node> nodes,
                                               int32_t default_device) {
  ir::Markers markers;
  for (const Placement::Node& node : nodes) {
    if (node.requested != default_device) markers[node.name] = node.requested;
  }
  return markers.empty() ? nullptr : std::make_shared<ir::Markers>(std::move(markers));
}

std::shared_ptr<Program> finish(ir::Module& module, const NamedSizes& sizes,
                                const CompilerOptions& options) {
  const passes::PlacementLog log = passes::run_pipeline(module, options.optimize);
  auto program = std::make_shared<Program>();
  program->optimized = options.optimize;
  for (const Target& target : options.targets) program->devices.push_back(target.device);
  program->placement.default_device = options.default_device;
  program->placement.strict = options.strict;
  if (module.spans_devices()) describe_placement(module, log, sizes, program->placement);
  codegen::generate(module, *program);
  return program;
}

void forget_size_names(SourceGraph& graph) {
  for (Declaration& input : graph.inputs) {
    for (DeclaredDim& dim : input.type.shape) dim.name.clear();
  }
}

bool shares_size_names(const SourceGraph& graph) {
  std::unordered_set<std::string_view> names;
  for (const Declaration& input : graph.inputs) {
    for (const DeclaredDim& dim : input.type.shape) {
      if (!dim.name.empty() && !names.insert(dim.name).second) return true;
    }
  }
  return false;
}

std::shared_ptr<Program> compile_graph(SourceGraph graph, size_t required_inputs,
                                       const CompilerOptions& options) {
  ir::Module module(options.targets);
  mark(module, options);
  ir::Builder builder(module, module.main.nodes);
  NamedSizes sizes(module);
  for (size_t i = 0; i < required_inputs; ++i) {
    module.main.parameters.push_back(module.new_value(sizes.type_of(graph.inputs[i].type)));
  }
  module.main.results = onnx::import_graph(builder, graph, module.main.parameters, options.custom);
  Signature signature{graph.inputs, required_inputs, graph.outputs, {}};
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    signature.outputs[i].type = sizes.describe(module.main.results[i]->type, graph.outputs[i].type);
  }
  std::vector<AxisPair> assumptions = find_assumptions(module.main.parameters);

  std::shared_ptr<Program> program = finish(module, sizes, options);
  program->text = to_string(module);
  program->signature = std::move(signature);
  program->assumptions = std::move(assumptions);
  if (!program->assumptions.empty() || required_inputs < graph.inputs.size()) {
    forget_size_names(graph);
    program->general =
        codegen::generate_deferred_call(std::make_shared<SourceGraph>(std::move(graph)), *program);
  }
  return program;
}

// That two axes share a name is only a hint, which the graph itself may contradict.
std::shared_ptr<Program> compile_with_hints(SourceGraph graph, size_t required_inputs,
                                            const CompilerOptions& options) {
  if (!shares_size_names(graph)) return compile_graph(std::move(graph), required_inputs, options);
  try {
    return compile_graph(graph, required_inputs, options);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kModel) throw;
  }
  std::vector<Declaration> declared = graph.inputs;
  forget_size_names(graph);
  std::shared_ptr<Program> program = compile_graph(std::move(graph), required_inputs, options);
  program->signature.inputs = std::move(declared);
  return program;
}

Type type_of_items(const Value::List& items) {
  Type type{TypeKind::kSequence};
  if (items.empty()) return type;
  const Tensor& first = items[0].as_tensor();
  type.dtype = first.dtype();
  type.ranked = std::ranges::all_of(
      items, [&](const Value& item) { return item.as_tensor().rank() == first.rank(); });
  if (type.ranked) type.shape.assign(first.rank(), Type::kVaries);
  return type;
}

// What is known of an argument at a level below kContents.
Type type_of_argument(const Value& argument, const DeclaredType& declared, Knowledge level,
                      NamedSizes& sizes) {
  if (level == Knowledge::kNothing) return sizes.type_of(declared);
  if (argument.is_none()) return {declared.kind, true, declared.dtype};
  if (argument.is_list()) {
    Type type = type_of_items(argument.as_list());
    if (type.dtype == DType::kUnknown) type.dtype = declared.dtype;
    return type;
  }
  const Tensor& tensor = argument.as_tensor();
  if (level >= Knowledge::kShape) return Type::tensor(tensor.dtype(), to_dims(tensor.shape()));
  DeclaredType known{TypeKind::kTensor, false, tensor.dtype(), true, declared.shape};
  if (!declared.ranked || std::ssize(known.shape) != tensor.rank())
    known.shape.assign(tensor.rank(), {});
  return sizes.type_of(known);
}

}  // namespace

CompilerOptions options_of(const Program& program, std::vector<Target> targets) {
  const Placement& placement = program.placement;
  return {std::move(targets), program.optimized, placement.default_device, placement.strict,
          markers_for(placement.nodes, placement.default_device)};
}

std::shared_ptr<Program> compile_model(const SourceModel& model, CompilerOptions options,
                                       std::span<const DeviceRule> rules,
                                       const std::map<std::string, Ints>& shapes,
                                       const std::vector<std::string>& keep, DType quantize) {
  SourceGraph graph = *model.graph;
  const size_t required_inputs = move_defaulted_inputs_last(graph);
  fix_shapes(graph, shapes);
  keep_values(graph, keep);
  if (options.targets.size() > kMostDevices)
    fail(ErrorKind::kInput, "a model can be placed on at most {} devices", kMostDevices);
  std::vector<Placement::Node> nodes = request_devices(graph, options.default_device, rules);
  options.markers = markers_for(nodes, options.default_device);
  try {
    if (const auto unsupported = onnx::find_unsupported(graph, options.custom);
        !unsupported.empty()) {
      fail(ErrorKind::kModel,
           "these operators are not supported:\n  {}\nExport the model without them, or as "
           "functions of standard operators, or {}.",
           join(unsupported, "\n  "), onnx::kHowToRegister);
    }
    if (quantize != DType::kUnknown) quantize_weights(graph, quantize);
    std::shared_ptr<Program> program =
        compile_with_hints(std::move(graph), required_inputs, options);
    program->signature.metadata = model.metadata;
    program->files = model.files;
    const auto moved = std::exchange(program->placement.nodes, std::move(nodes));
    apply_moves(moved, program->placement);
    return program;
  } catch (const Error& error) {
    throw error.within(model.origin);
  }
}

std::shared_ptr<Specialization> specialize(const SourceGraph& graph,
                                           std::span<const Value> arguments,
                                           const CompilerOptions& options) {
  OARLOCK_ASSERT(arguments.size() == graph.inputs.size());
  std::unordered_set<std::string_view> defaulted;
  for (const Initializer& initializer : graph.initializers) defaulted.insert(initializer.name);
  auto result = std::make_shared<Specialization>();
  std::vector<Knowledge>& levels = result->knowledge;
  for (const Declaration& input : graph.inputs) {
    const DeclaredType& type = input.type;
    const bool is_enough = type.kind == TypeKind::kTensor && type.ranked && !type.optional &&
                           type.dtype != DType::kUnknown && !defaulted.contains(input.name);
    levels.push_back(is_enough ? Knowledge::kNothing : Knowledge::kRank);
  }
  // One pass finds out what is needed, and the next builds with all of that known from the start.
  while (true) {
    ir::Module module(options.targets);
    mark(module, options);
    ir::Builder builder(module, module.main.nodes);
    NamedSizes sizes(module);
    std::unordered_map<ir::Val, size_t> index_of;
    const auto new_parameter = [&](size_t i) {
      ir::Val value =
          module.new_value(type_of_argument(arguments[i], graph.inputs[i].type, levels[i], sizes));
      index_of[value] = i;
      return value;
    };
    const auto best_known = [&](size_t i, ir::Val parameter) {
      return levels[i] == Knowledge::kContents
                 ? builder.constant(copy_to(arguments[i].as_tensor(), nullptr))
                 : parameter;
    };
    ir::Vals bound;
    for (size_t i = 0; i < arguments.size(); ++i) {
      ir::Val parameter = module.main.parameters.emplace_back(new_parameter(i));
      const bool takes_default = arguments[i].is_none() && defaulted.contains(graph.inputs[i].name);
      bound.push_back(takes_default ? nullptr : best_known(i, parameter));
    }
    bool has_learned = false;
    const auto learn = [&](ir::Val value, Knowledge needed) -> ir::Val {
      const auto found = index_of.find(value);
      if (found == index_of.end()) return nullptr;
      const size_t i = found->second;
      if (needed <= levels[i] || !arguments[i].is_tensor()) {
        fail(ErrorKind::kInput, "'{}' must be a tensor here, but is {}", graph.inputs[i].name,
             arguments[i].describe());
      }
      levels[i] = needed;
      has_learned = true;
      return best_known(i, new_parameter(i));
    };
    try {
      module.main.results =
          onnx::import_deferred_graph(builder, graph, bound, options.custom, learn);
    } catch (const Error& error) {
      // Once this run's values are baked in, they are what a lowering refuses.
      const bool has_values = std::ranges::count(levels, Knowledge::kContents) > 0;
      if (error.kind() != ErrorKind::kModel || !has_values) throw;
      throw Error(ErrorKind::kInput, error.what());
    }
    if (has_learned) continue;
    result->program = finish(module, sizes, options);
    return result;
  }
}

}  // namespace oarlock
