// What a register holds is checked as a run goes, so there is no need to follow values here.
#include "program/verify/foreign.h"

#include <algorithm>

#include "program/custom_call.h"
#include "program/verify/regions.h"
#include "program/verify/require.h"

namespace oarlock {
namespace {

using namespace verifier;

constexpr size_t kMostDevices = 64;

void check_devices(const Program& program) {
  const size_t count = program.devices.size();
  require(count >= 1 && count <= kMostDevices, "it has too many or too few devices");
  const Placement& placement = program.placement;
  require_below(placement.default_device, count, "device");
  for (const Placement::Node& node : placement.nodes)
    require_all_below({node.requested, node.device}, count, "device");
  for (const Placement::Copy& copy : placement.copies)
    require_all_below({copy.source, copy.target}, count, "device");
  for (const Placement::Fallback& fallback : placement.fallbacks)
    require_below(fallback.device, count, "device");
}

void check_weights(const Program& program) {
  require(program.prepared.empty() || program.prepared.size() == program.globals.size(),
          "some prepared weights are missing");
  for (const Global& global : program.globals) {
    require_below(global.device, program.devices.size(), "device");
    require(global.layout.dtype != DType::kUnknown, "a weight has no type");
    require(global.layout.dtype != DType::kString || global.device == kHost,
            "strings are not on the host");
  }
  for (const ProgramConstant& constant : program.constants) {
    require(constant.tensor.dtype() != DType::kUnknown, "a constant has no type");
    require(constant.tensor.buffer || !program.prepared.empty() ||
                (!constant.name.empty() && !constant.baked),
            "a constant has no contents");
  }
}

void check_signature(const Program& program) {
  const Signature& signature = program.signature;
  const size_t required = signature.required_inputs;
  require(required <= signature.inputs.size() &&
              static_cast<size_t>(program.main.parameter_count) == required,
          "it does not take the inputs that it declares");
  if (!program.assumptions.empty() || required < signature.inputs.size()) {
    require(!program.general.code.empty() &&
                program.general.parameter_count == std::ssize(signature.inputs),
            "it has no fallback for other inputs");
  }
  const auto check_axis = [&](int32_t input, int32_t axis) {
    require_below(input, required, "input");
    const DeclaredType& type = signature.inputs[input].type;
    require(type.kind == TypeKind::kTensor && !type.optional && type.ranked,
            "an input may have no axes");
    require_below(axis, type.shape.size(), "axis");
  };
  for (const AxisPair& pair : program.assumptions) {
    check_axis(pair.input, pair.axis);
    check_axis(pair.other_input, pair.other_axis);
  }
}

// A frame is allocated by these counts, so they are held to what the function could refer to.
void check_frame(const Function& function) {
  int64_t references = 3 * std::ssize(function.code);
  for (const Indices& list : function.lists) references += std::ssize(list);
  for (const Region& region : function.regions) {
    references +=
        std::ssize(region.tensors) + std::ssize(region.exports) + std::ssize(region.symbols);
  }
  require(function.parameter_count >= 0 && function.slot_count >= 0 &&
              function.register_count >= function.parameter_count &&
              function.register_count - function.parameter_count <= references &&
              function.slot_count <= references,
          "a function's frame has an impossible size");
  require(!function.code.empty() || references == 0, "a function has no code");
}

// The registry may hold others, which read files or compile.
bool is_builtin(std::string_view name) {
  return name == kPushRowFunction || name == kCollectRowFunction || name == kFinishRowsFunction ||
         name.starts_with("sequence.") || name.starts_with("optional.");
}

bool are_distinct(Indices indices) {
  std::ranges::sort(indices);
  return std::ranges::adjacent_find(indices) == indices.end();
}

void check_code(const Function& function, const Program& program) {
  for (int32_t position = 0; position < std::ssize(function.code); ++position) {
    const Instruction& i = function.code[position];
    switch (i.opcode) {
      case Opcode::kLoadConstant:
        require(&function == &program.prepare, "only 'prepare' may load constants");
        break;
      case Opcode::kSizeOf:
      case Opcode::kReadElement:
        require(i.c >= 0, "an index is negative");
        break;
      case Opcode::kJumpIfZero:
      case Opcode::kJumpIfNotLess:
        // Only a plain jump looks whether the run has been stopped.
        require(i.a > position, "a loop could not be stopped");
        break;
      case Opcode::kCall:
        require(is_builtin(program.strings[i.b]) || is_custom_function(program.strings[i.b]),
                "it calls a function that is not built in");
        break;
      case Opcode::kInvoke:
        require(function.lists[i.c].size() == program.deferred[i.b]->inputs.size() &&
                    function.lists[i.a].size() == program.deferred[i.b]->outputs.size(),
                "a call does not fit its deferred function");
        break;
      case Opcode::kReturn:
        require(function.lists[i.a].size() ==
                    (&function == &program.prepare ? 0 : program.signature.outputs.size()),
                "it does not give the outputs that it declares");
        require(are_distinct(function.lists[i.a]), "a register is given away twice");
        break;
      default:
        break;
    }
  }
}

// It runs straight through, with known sizes, and stores each global once, before any use of it.
void check_prepare(const Program& program) {
  const Function& prepare = program.prepare;
  require(prepare.parameter_count == 0 && prepare.slot_count == 0, "'prepare' has inputs");
  std::vector<bool> stored(program.globals.size());
  std::vector<bool> launched(prepare.regions.size());
  for (const Instruction& i : prepare.code) {
    if (i.opcode == Opcode::kStoreGlobal || i.opcode == Opcode::kStoreConstant) {
      require(!stored[i.a], "a weight is stored twice");
      stored[i.a] = true;
      require(i.opcode == Opcode::kStoreGlobal ||
                  program.constants[i.b].tensor.layout == program.globals[i.a].layout,
              "a weight is stored as another type or shape");
    } else if (i.opcode == Opcode::kLaunch) {
      require(!launched[i.a], "a region of 'prepare' runs twice");
      launched[i.a] = true;
      for (const RegionTensor& tensor : prepare.regions[i.a].tensors) {
        require(tensor.storage != Storage::kGlobal || stored[tensor.index],
                "a weight is used before it is prepared");
      }
    } else {
      require(i.opcode == Opcode::kLoadConstant || i.opcode == Opcode::kClear ||
                  &i == &prepare.code.back(),
              "'prepare' does not run straight through");
    }
  }
  require(std::ranges::count(stored, false) == 0, "a weight is never prepared");
}

std::vector<bool> find_size_slots(const Function& function) {
  std::vector<bool> holds_size(function.slot_count, true);
  for (const Instruction& i : function.code) {
    if (i.opcode == Opcode::kSetSlot || i.opcode == Opcode::kIncrement ||
        i.opcode == Opcode::kReadElement || i.opcode == Opcode::kReadScalar) {
      holds_size[i.a] = false;
    }
  }
  return holds_size;
}

}  // namespace

void verify_foreign(Program& program) {
  const auto functions = {&program.prepare, &program.main, &program.general};
  for (const Function* function : functions) check_frame(*function);
  verify(program);
  check_devices(program);
  check_weights(program);
  check_signature(program);
  require(!program.general.code.empty() || program.general.regions.empty(),
          "a function has no code");
  require(program.general.parameter_count <= std::ssize(program.signature.inputs),
          "it does not take the inputs that it declares");
  check_prepare(program);
  for (Function* function : functions) {
    check_code(*function, program);
    const std::vector<bool> holds_size = find_size_slots(*function);
    for (Region& region : function->regions) {
      establish_shapes(region, program, holds_size);
      check_memory(region, program);
    }
  }
}

}  // namespace oarlock
