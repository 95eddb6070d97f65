#include "api/kernel_graph.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "program/program.h"

namespace oarlock {
namespace {

// `into` stays sorted and without repeats.
void add_all(Indices& into, const Indices& more) {
  for (const int32_t index : more) {
    const auto place = std::ranges::lower_bound(into, index);
    if (place == into.end() || *place != index) into.insert(place, index);
  }
}

// As text, with "?" for those that only a run can tell.
std::vector<std::string> integers_of(const Region& region) {
  std::vector<std::string> texts;
  texts.reserve(region.integers.size());
  for (const int64_t integer : region.integers) texts.push_back(std::to_string(integer));
  for (const Region::Symbol& symbol : region.symbols) texts[symbol.integer] = "?";
  for (const SizeInstruction& instruction : region.size_code) texts[instruction.target] = "?";
  return texts;
}

// Reads `main` once from top to bottom, and notes which vertices may have filled each register.
class GraphBuilder {
 public:
  explicit GraphBuilder(const Program& program)
      : program_(program), main_(program.main), registers_(main_.register_count) {}

  std::vector<KernelVertex> build() {
    for (int32_t i = 0; i < main_.parameter_count; ++i)
      registers_[i] = {add_value(program_.signature.inputs[i], {})};
    for (int32_t position = 0; position < std::ssize(main_.code); ++position) {
      while (!bodies_.empty() && bodies_.back().end <= position) bodies_.pop_back();
      read(main_.code[position], position);
    }
    return std::move(vertices_);
  }

 private:
  struct Body {
    int32_t control;
    int32_t end;
  };

  int32_t add(KernelVertex vertex) {
    if (!bodies_.empty()) vertex.control = bodies_.back().control;
    vertices_.push_back(std::move(vertex));
    return static_cast<int32_t>(vertices_.size() - 1);
  }

  int32_t add_value(const Declaration& value, Indices inputs) {
    return add({.title = value.name, .type = to_string(value.type), .inputs = std::move(inputs)});
  }

  int32_t add_host_work(std::string title, const Instruction& instruction, Indices inputs) {
    KernelVertex vertex{.title = std::move(title), .device = kHost, .inputs = std::move(inputs)};
    if (instruction.source >= 0) vertex.nodes = {program_.source_names[instruction.source]};
    return add(std::move(vertex));
  }

  Indices sources_of(int32_t list) const {
    Indices sources;
    for (const int32_t index : main_.lists[list]) add_all(sources, registers_[index]);
    return sources;
  }

  void read(const Instruction& instruction, int32_t position) {
    const auto [opcode, a, b, c, source] = instruction;
    switch (opcode) {
      case Opcode::kShare:
      case Opcode::kMove:
      case Opcode::kToDevice:
        return add_all(registers_[a], Indices(registers_[b]));
      case Opcode::kReadScalar:
        return add_all(scalars_, registers_[b]);
      case Opcode::kReadElement:
        if (c == 0) add_host_work("read sizes", instruction, registers_[b]);
        return;
      case Opcode::kLaunch:
        return read(main_.regions[a]);
      case Opcode::kCall:
        registers_[a] = {add_host_work(program_.strings[b], instruction, sources_of(c))};
        return;
      case Opcode::kInvoke: {
        const int32_t call = add_host_work("compiled in a run", instruction, sources_of(c));
        vertices_[call].nodes.clear();
        for (const auto& node : program_.deferred[b]->nodes)
          vertices_[call].nodes.push_back(node->name);
        for (const int32_t result : main_.lists[a]) registers_[result] = {call};
        return;
      }
      case Opcode::kJumpIfNotLess:
        return enter("loop", instruction, a);
      case Opcode::kJumpIfZero: {
        if (position > 0 && main_.code[position - 1].opcode == Opcode::kJumpIfNotLess) return;
        // The first branch ends by jumping over the second.
        const bool has_second = a > 0 && main_.code[a - 1].opcode == Opcode::kJump;
        return enter("if", instruction, has_second ? main_.code[a - 1].a : a);
      }
      case Opcode::kJump:
        return scalars_.clear();
      case Opcode::kReturn:
        for (size_t i = 0; i < main_.lists[a].size(); ++i)
          add_value(program_.signature.outputs.at(i), registers_[main_.lists[a][i]]);
        return;
      default:
        return;
    }
  }

  void enter(std::string title, const Instruction& jump, int32_t end) {
    bodies_.push_back({add_host_work(std::move(title), jump, std::exchange(scalars_, {})), end});
  }

  void read(const Region& region) {
    const std::vector<std::string> integers = integers_of(region);
    std::vector<Indices> tensors(region.tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (region.tensors[i].storage == Storage::kRegister)
        tensors[i] = registers_[region.tensors[i].index];
    }
    for (const Step& step : region.steps) {
      KernelVertex vertex{.title = std::string(step.op.primitive->name), .device = step.device};
      for (const int32_t node : step.sources) vertex.nodes.push_back(program_.source_names[node]);
      for (const int32_t input : step.inputs)
        add_all(vertex.inputs, tensors[region.tensors[input].root]);
      if (!step.outputs.empty()) {
        const RegionTensor& result = region.tensors[step.outputs[0]];
        vertex.type = fmt::format("{}[{}]", name_of(result.dtype),
                                  join(result.shape, ", ", [&](int32_t i) { return integers[i]; }));
      }
      const int32_t added = add(std::move(vertex));
      for (const int32_t output : step.outputs) tensors[output] = {added};
    }
    for (const auto [tensor, target] : region.exports)
      add_all(registers_[target], tensors[region.tensors[tensor].root]);
  }

  const Program& program_;
  const Function& main_;
  std::vector<Indices> registers_;
  Indices scalars_;           // What has been read for the next jump.
  std::vector<Body> bodies_;  // That the instruction lies in, the innermost last.
  std::vector<KernelVertex> vertices_;
};

}  // namespace

std::vector<KernelVertex> kernel_graph(const Program& program) {
  return GraphBuilder(program).build();
}

}  // namespace oarlock
