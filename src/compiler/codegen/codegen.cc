#include "compiler/codegen/codegen.h"

#include <algorithm>
#include <numeric>

#include "compiler/codegen/liveness.h"
#include "compiler/codegen/region_builder.h"
#include "compiler/codegen/tables.h"
#include "program/primitives/control.h"
#include "program/primitives/placement.h"

namespace oarlock::codegen {
namespace {

using ir::Block;
using ir::Node;
using ir::Val;
using ir::Vals;

// Each value that crosses a region's edge has a register of its own, cleared after its last use so
// that memory goes back early. Each symbol has a slot.
class FunctionGenerator final : public RegionInputs {
 public:
  FunctionGenerator(const ir::Module& module, const Block& body, Tables& tables)
      : body_(body),
        tables_(tables),
        liveness_(module, body),
        is_prepare_(&body == &module.prepare),
        spans_devices_(module.spans_devices()) {}

  Function generate_main() {
    for (Val parameter : body_.parameters) register_of(parameter);
    function_.parameter_count = function_.register_count;
    std::vector<SymbolId> symbols;
    for (Val parameter : body_.parameters) {
      for (const Dim& size : parameter->shape()) {
        if (const auto symbol = size.as_symbol()) symbols.push_back(*symbol);
      }
    }
    bind_sizes(body_.parameters, symbols);
    emit_nodes(body_);
    Indices results(body_.results.size());
    for (int32_t& result : results) result = new_register();
    emit_results(body_, body_.results, results);
    emit(Opcode::kReturn, append(function_.lists, results));
    return std::move(function_);
  }

  // A region for each result, so that only one weight's temporaries exist at a time.
  Function generate_prepare() {
    const std::unordered_set<Val> results(body_.results.begin(), body_.results.end());
    const auto is_result = [&](Val value) { return results.contains(value); };
    std::vector<Vals> dying = group_by_last_use(body_);
    std::unordered_map<Val, int32_t> last_readers;
    for (int32_t position = 0; spans_devices_ && position < std::ssize(body_.nodes); ++position) {
      for (Val input : body_.nodes[position]->inputs) last_readers[input] = position;
    }
    for (int32_t begin = 0, end = 1; end <= std::ssize(body_.nodes); ++end) {
      const Node& last = *body_.nodes[end - 1];
      if (std::ranges::none_of(last.outputs, is_result)) continue;
      emit_region(body_, begin, end);
      for (const int32_t loaded : std::exchange(loaded_constants_, {}))
        emit(Opcode::kClear, loaded);
      for (; begin < end; ++begin) clear(dying[begin]);
      for (Val output : last.outputs) {
        if (!is_result(output)) continue;
        for (const int32_t global : tables_.globals_of(output))
          emit(Opcode::kStoreGlobal, global, register_of(output));
        const auto reader = last_readers.find(output);
        if (reader != last_readers.end() && !tables_.is_on_host(output)) {
          dying[reader->second].push_back(output);
          continue;
        }
        emit(Opcode::kClear, register_of(output));
        stored_.insert(output);
      }
    }
    for (const auto& [global, constant] : tables_.stored_constants)
      emit(Opcode::kStoreConstant, global, constant);
    emit(Opcode::kReturn, append(function_.lists, {}));
    return std::move(function_);
  }

  std::pair<Storage, int32_t> locate(Val value, int32_t device) override {
    if (is_prepare_ && value->constant) {
      loaded_constants_.push_back(new_register());
      emit(Opcode::kLoadConstant, loaded_constants_.back(), tables_.constant_of(*value->constant));
      return {Storage::kRegister, loaded_constants_.back()};
    }
    if (is_global(value)) return {Storage::kGlobal, tables_.global_of(value, device)};
    return {Storage::kRegister, register_of(value)};
  }

  int32_t slot_of(SymbolId symbol) override {
    const auto [entry, is_new] = slots_.try_emplace(symbol);
    if (is_new) entry->second = new_slot();
    return entry->second;
  }

 private:
  int32_t new_register() { return function_.register_count++; }
  int32_t new_slot() { return function_.slot_count++; }
  int32_t here() const { return static_cast<int32_t>(function_.code.size()); }
  void land(int32_t jump) { function_.code[jump].a = here(); }

  int32_t emit(Opcode opcode, int32_t a = 0, int32_t b = 0, int32_t c = 0) {
    return append(function_.code, {opcode, a, b, c, source_});
  }

  bool is_global(Val value) const {
    return is_prepare_ ? stored_.contains(value) : tables_.is_global(value);
  }

  int32_t register_of(Val value) {
    const auto [entry, is_new] = registers_.try_emplace(value);
    if (is_new) entry->second = new_register();
    return entry->second;
  }

  // Puts a value in `target`. `may_take` says that its own register is not needed any more.
  void emit_copy(int32_t target, Val value, bool may_take) {
    if (is_global(value)) {
      emit(Opcode::kLoadGlobal, target, tables_.global_of(value));
    } else if (target != register_of(value)) {
      emit(may_take ? Opcode::kMove : Opcode::kShare, target, register_of(value));
    }
  }

  // Copies `values` to `targets`, moving each one for which `is_last_use` holds.
  void emit_copies(const Vals& values, const Indices& targets, FunctionRef<bool(Val)> is_last_use) {
    std::unordered_map<Val, int> remaining;
    for (Val value : values) ++remaining[value];
    for (size_t i = 0; i < values.size(); ++i) {
      emit_copy(targets[i], values[i], --remaining[values[i]] == 0 && is_last_use(values[i]));
    }
  }

  void emit_results(const Block& block, const Vals& values, const Indices& targets) {
    emit_copies(values, targets, [&](Val value) { return liveness_.is_defined_in(value, block); });
  }

  // A register that holds the value, to read it.
  int32_t readable(Val value) {
    if (is_global(value)) emit(Opcode::kLoadGlobal, register_of(value), tables_.global_of(value));
    return register_of(value);
  }

  void clear(const Vals& values) {
    for (Val value : values) {
      if (registers_.contains(value)) emit(Opcode::kClear, register_of(value));
    }
  }

  void bind_sizes(const Vals& values, const std::vector<SymbolId>& symbols) {
    std::unordered_set<SymbolId> unbound(symbols.begin(), symbols.end());
    for (Val value : values) {
      if (!value->type.is_ranked_tensor()) continue;
      for (int axis = 0; axis < value->rank(); ++axis) {
        const auto symbol = value->dim(axis).as_symbol();
        if (symbol && unbound.erase(*symbol))
          emit(Opcode::kSizeOf, slot_of(*symbol), register_of(value), axis);
      }
    }
  }

  // For each node, the block's values that it is the last to need. A loop's parameters are left
  // out: the next trip overwrites them.
  std::vector<Vals> group_by_last_use(const Block& block) const {
    std::vector<Vals> dying(block.nodes.size() + 1);
    for (int32_t position = 0; position < std::ssize(block.nodes); ++position) {
      for (Val output : block.nodes[position]->outputs) {
        dying[std::max(position, liveness_.last_use(output))].push_back(output);
      }
    }
    return dying;
  }

  void emit_nodes(const Block& block) {
    const std::vector<Vals> dying = group_by_last_use(block);
    const auto count = static_cast<int32_t>(block.nodes.size());
    const auto is_control = [&](int32_t i) {
      return block.nodes[i]->op.primitive->has(kIsControl);
    };
    for (int32_t begin = 0; begin < count;) {
      int32_t end = begin + 1;
      if (is_control(begin)) {
        emit_control(block, begin);
      } else {
        while (end < count && !is_control(end)) ++end;
        emit_region(block, begin, end);
      }
      for (; begin < end; ++begin) clear(dying[begin]);
    }
  }

  void emit_region(const Block& block, int32_t begin, int32_t end) {
    const std::span nodes(block.nodes.data() + begin, block.nodes.data() + end);
    RegionBuilder builder(*this);
    for (const Node* node : nodes) builder.add(*node);
    for (const Node* node : nodes) {
      for (Val output : node->outputs) {
        if (liveness_.last_use(output) >= end) builder.export_to(output, register_of(output));
      }
    }
    source_ = -1;
    emit(Opcode::kLaunch, append(function_.regions, builder.finish()));
  }

  Indices registers_of(const Vals& values) {
    Indices registers;
    for (Val value : values) registers.push_back(register_of(value));
    return registers;
  }

  void attribute_to(const Node& node) { source_ = node.origins.empty() ? -1 : node.origins[0]; }

  void emit_control(const Block& block, int32_t position) {
    const Node& node = *block.nodes[position];
    attribute_to(node);
    if (node.is(prim::kIf)) {
      emit_if(node);
    } else if (node.is(prim::kLoop)) {
      emit_loop(node);
    } else if (node.is(prim::kToDevice)) {
      emit_to_device(node);
    } else if (node.is(prim::kFail)) {
      emit(Opcode::kFail, tables_.string_of(node.attributes().text("message")));
    } else if (node.is(prim::kReadDims)) {
      const int32_t tensor = readable(node.inputs[0]);
      for (int32_t i = 0; i < std::ssize(node.defines); ++i) {
        emit(Opcode::kReadElement, slot_of(node.defines[i]), tensor, i);
      }
    } else {
      emit_call(node, [&](Val value) {
        return liveness_.is_defined_in(value, block) && liveness_.last_use(value) == position;
      });
    }
    bind_sizes(node.outputs, node.defines);
  }

  void emit_to_device(const Node& node) {
    Val value = node.inputs[0];
    if (is_global(value)) {
      emit(Opcode::kLoadGlobal, register_of(node.output()), tables_.global_of(value, node.device));
    } else {
      emit(Opcode::kToDevice, register_of(node.output()), register_of(value), node.device);
    }
  }

  void emit_call(const Node& node, FunctionRef<bool(Val)> is_last_use) {
    Indices arguments(node.inputs.size());
    for (int32_t& argument : arguments) argument = new_register();
    emit_copies(node.inputs, arguments, is_last_use);
    const int32_t list = append(function_.lists, arguments);
    if (node.is(prim::kCall)) {
      emit(Opcode::kCall, register_of(node.output()),
           tables_.string_of(node.attributes().text("function")), list);
    } else {
      const auto graph = static_cast<int32_t>(node.attributes().integer("graph"));
      emit(Opcode::kInvoke, append(function_.lists, registers_of(node.outputs)), graph, list);
    }
  }

  void emit_if(const Node& node) {
    const Indices outputs = registers_of(node.outputs);
    const auto emit_branch = [&](const Block& block) {
      emit_nodes(block);
      attribute_to(node);
      emit_results(block, block.results, outputs);
    };
    const int32_t condition = new_slot();
    emit(Opcode::kReadScalar, condition, readable(node.inputs[0]));
    const int32_t to_else = emit(Opcode::kJumpIfZero, 0, condition);
    emit_branch(node.blocks[0]);
    const int32_t to_end = emit(Opcode::kJump);
    land(to_else);
    emit_branch(node.blocks[1]);
    land(to_end);
  }

  void emit_builtin(std::string_view name, int32_t target, int32_t argument) {
    emit(Opcode::kCall, target, tables_.string_of(name),
         append(function_.lists, {target, argument}));
  }

  // Rows that may be on a device come to the host all at once, so that no trip waits for one.
  bool is_collected(Val row) const {
    return spans_devices_ && !is_global(row) && device_of(row) != kHost;
  }

  // The carried values live in the registers of the body's parameters.
  void emit_loop(const Node& node) {
    const Block& body = node.blocks[0];
    const Vals parameters(body.parameters.begin() + 1, body.parameters.end());
    const Indices carried = registers_of(parameters);
    const int32_t trip = new_slot();
    const int32_t limit = new_slot();
    const int32_t condition = new_slot();
    emit(Opcode::kSetSlot, trip, 0);
    emit(Opcode::kReadScalar, limit, readable(node.inputs[0]));
    emit(Opcode::kReadScalar, condition, readable(node.inputs[1]));
    emit_copies({node.inputs.begin() + 2, node.inputs.end()}, carried, [](Val) { return false; });
    // An enclosing loop may have left the stacks of its last trip here.
    for (size_t i = carried.size(); i < node.outputs.size(); ++i)
      emit(Opcode::kClear, register_of(node.outputs[i]));

    const int32_t past_limit = emit(Opcode::kJumpIfNotLess, 0, trip, limit);
    const int32_t when_false = emit(Opcode::kJumpIfZero, 0, condition);
    if (liveness_.last_use(body.parameters[0]) >= 0)
      emit(Opcode::kMakeScalar, register_of(body.parameters[0]), trip);
    bind_sizes(parameters, node.defines);
    emit_nodes(body);
    attribute_to(node);
    const ir::Constant* fixed = body.results[0]->constant;
    if (!fixed || !fixed->name.empty() || fixed->tensor.to_ints()[0] == 0)
      emit(Opcode::kReadScalar, condition, readable(body.results[0]));
    for (size_t i = carried.size(); i < node.outputs.size(); ++i) {
      const int32_t row = new_register();
      emit_copy(row, body.results[i + 1], false);
      emit_builtin(is_collected(body.results[i + 1]) ? kCollectRowFunction : kPushRowFunction,
                   register_of(node.outputs[i]), row);
    }
    emit_carry(body, carried);
    emit(Opcode::kIncrement, trip);
    emit(Opcode::kJump, past_limit);

    land(past_limit);
    land(when_false);
    for (size_t i = carried.size(); i < node.outputs.size(); ++i) {
      const int32_t stack = register_of(node.outputs[i]);
      if (is_collected(body.results[i + 1])) emit(Opcode::kToDevice, stack, stack, kHost);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (i < carried.size()) {
        emit(Opcode::kMove, register_of(node.outputs[i]), carried[i]);
      } else {
        emit_finish_rows(node.outputs[i]);
      }
    }
  }

  // The new values replace the old all at once, so one that is another's old value goes by a
  // detour.
  void emit_carry(const Block& body, const Indices& carried) {
    Vals direct;
    Indices targets;
    std::vector<std::pair<int32_t, int32_t>> detours;
    for (size_t i = 0; i < carried.size(); ++i) {
      Val next = body.results[i + 1];
      if (next == body.parameters[i + 1]) continue;
      if (!next->producer && liveness_.is_defined_in(next, body)) {
        detours.emplace_back(carried[i], new_register());
        emit_copy(detours.back().second, next, false);
      } else {
        direct.push_back(next);
        targets.push_back(carried[i]);
      }
    }
    emit_results(body, direct, targets);
    for (const auto& [target, detour] : detours) emit(Opcode::kMove, target, detour);
  }

  void emit_finish_rows(Val stack) {
    // With no rows, a size that is not fixed is 0.
    Shape empty_shape(std::max(stack->rank(), 1));
    for (int axis = 1; axis < stack->rank(); ++axis) {
      if (stack->dim(axis).is_constant()) empty_shape[axis] = stack->dim(axis).constant();
    }
    const DType dtype = stack->dtype() == DType::kUnknown ? DType::kFloat32 : stack->dtype();
    const int32_t empty = new_register();
    emit(Opcode::kLoadGlobal, empty, tables_.global_of(Tensor::allocate(dtype, empty_shape)));
    emit_builtin(kFinishRowsFunction, register_of(stack), empty);
  }

  const Block& body_;
  Tables& tables_;
  const Liveness liveness_;
  const bool is_prepare_;
  const bool spans_devices_;
  Function function_;
  int32_t source_ = -1;
  std::unordered_map<Val, int32_t> registers_;
  std::unordered_map<SymbolId, int32_t> slots_;
  Indices loaded_constants_;        // For the region of `prepare` being built.
  std::unordered_set<Val> stored_;  // The results of `prepare` that are globals by now.
};

}  // namespace

void generate(const ir::Module& module, Program& program) {
  Tables tables(module, program);
  program.main = FunctionGenerator(module, module.main, tables).generate_main();
  program.prepare = FunctionGenerator(module, module.prepare, tables).generate_prepare();
  program.deferred = module.deferred;
  program.source_names = module.source_names;
}

Function generate_deferred_call(std::shared_ptr<const SourceGraph> graph, Program& program) {
  Indices arguments(graph->inputs.size());
  Indices results(graph->outputs.size());
  std::iota(arguments.begin(), arguments.end(), 0);
  std::iota(results.begin(), results.end(), std::ssize(arguments));
  Function function;
  function.parameter_count = static_cast<int32_t>(arguments.size());
  function.register_count = static_cast<int32_t>(arguments.size() + results.size());
  function.lists = {results, arguments};
  function.code = {{Opcode::kInvoke, 0, append(program.deferred, std::move(graph)), 1},
                   {Opcode::kReturn, 0}};
  return function;
}

}  // namespace oarlock::codegen
